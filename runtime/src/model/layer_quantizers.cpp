#include <attnquant/tensor_quantizer.h>

#include "base/error.h"
#include "model/quantizer.h"
#include "model/strays.h"

#include <limits>

namespace attnquant {
namespace detail {
namespace {

/// Rounds to int32 at the scale of the layer's accumulator. Sets `clipped`,
/// unless it is null.
at::Tensor round_to_accumulator(
    const std::string& name,
    const at::Tensor& bias,
    const at::Tensor& input_step,
    const at::Tensor& weight_step,
    at::Tensor* clipped) {
  at::Tensor step = input_step.reshape({}) * weight_step.flatten();
  if (const int64_t channels = step.numel();
      channels > 1 && channels != bias.numel()) {
    if (bias.numel() % channels != 0) {
      fail("{} values do not fit {} weight scales", bias.numel(), channels);
    }
    // The groups of a transposed convolution share their scales.
    step = step.repeat(bias.numel() / channels);
  }
  using Limits = std::numeric_limits<int32_t>;
  const at::Tensor values = bias.detach();
  const at::Tensor exact =
      (values.flatten().to(at::kFloat) * step.reciprocal()).round();
  const at::Tensor codes = exact.clamp(Limits::min(), Limits::max());
  if (clipped) {
    *clipped = (codes != exact).reshape_as(bias);
  }
  // Elsewhere, looking would wait for the device.
  if (codes.is_cpu() && !codes.equal(exact)) {
    TORCH_WARN_ONCE(
        "attnquant: ",
        name,
        " clips the bias, which does not fit int32 at these scales. "
        "Raise the weight's 'eps', or turn the bias quantizer off");
  }
  const at::Tensor rounded =
      (codes * step).reshape_as(bias).to(bias.scalar_type());
  const bool needs_gradient =
      bias.requires_grad() && at::GradMode::is_enabled();
  return needs_gradient ? rounded + (bias - values) : rounded;
}

} // namespace
} // namespace detail

void LayerQuantizers::bind(const detail::Owner& owner, std::string_view name) {
  using detail::Role;
  const auto bind_one = [&](Role role) {
    const detail::Site site{
        .role = role, .prefix = std::string(name) + ".", .layer = layer_};
    return detail::Quantizer::bind(owner, site.name_of(role), site);
  };
  input_ = bind_one(Role::kInput);
  weight_ = bind_one(Role::kWeight);
  bias_ = bind_one(Role::kBias);
  output_ = bind_one(Role::kOutput);
}

bool LayerQuantizers::is_idle() const {
  return input_->in_scope().is_off() && weight_->in_scope().is_off() &&
         bias_->in_scope().is_off() && output_->in_scope().is_off() &&
         !detail::StrayWatch::any_active();
}

LayerQuantizers::Operands LayerQuantizers::apply(
    const Operands& operands, Caller caller) const {
  Operands rounded{
      input(operands.input, caller), weight(operands.weight, caller), {}};
  rounded.bias = round_bias(operands, caller);
  return rounded;
}

at::Tensor LayerQuantizers::round_bias(
    const Operands& operands, Caller caller) const {
  detail::Quantizer& quantizer = bias_->in_scope();
  if (!operands.bias.defined() || !quantizer.derives_scale()) {
    return quantizer.forward(operands.bias, {}, caller);
  }
  if (operands.input.defined() && operands.input.numel() == 0) {
    return operands.bias;
  }
  at::Tensor clipped;
  at::Tensor rounded = detail::at_place(quantizer.path(), [&] {
    return detail::round_to_accumulator(
        quantizer.path(),
        operands.bias,
        input_->in_scope().step(operands.input, operands.bias.device()),
        weight_->in_scope().step(operands.weight, operands.bias.device()),
        quantizer.has_probe() ? &clipped : nullptr);
  });
  quantizer.tell_probe(operands.bias, rounded, {}, caller, clipped);
  return rounded;
}

at::Tensor LayerQuantizers::input(const at::Tensor& x, Caller caller) const {
  return input_->in_scope().forward(x, {}, caller);
}

at::Tensor LayerQuantizers::weight(const at::Tensor& w, Caller caller) const {
  return weight_->in_scope().forward(w, {}, caller);
}

at::Tensor LayerQuantizers::bias(const at::Tensor& b, Caller caller) const {
  return round_bias({{}, {}, b}, caller);
}

at::Tensor LayerQuantizers::output(const at::Tensor& y, Caller caller) const {
  return output_->in_scope().forward(y, {}, caller);
}

} // namespace attnquant
