#include "quant/fake_quant.h"

#include "error.h"
#include "quant/exact_tokens.h"
#include "quant/fused.h"
#include "quant/reference.h"
#include "recipe/config_traits.h"

#include <optional>

namespace attnquant::detail {
namespace {

/// The value on its way through the steps. On the kernels, the first step
/// writes the output and the others work there in place.
class Pipeline {
 public:
  /// The kernels write to `destination`, if it is defined.
  explicit Pipeline(const at::Tensor& x, const at::Tensor& destination = {})
      : input_(x), value_(&x), is_fused_(fused::supports(x)) {
    if (is_fused_) {
      output_ = destination.defined() ? destination : fused::empty_like(x);
    }
  }

  const at::Tensor& value() const {
    return *value_;
  }

  at::Tensor take_result() {
    if (is_fused_ || !input_.is_non_overlapping_and_dense() ||
        output_.strides() == input_.strides()) {
      return std::move(output_);
    }
    // A view that was valid on the input stays valid.
    return at::empty_like(input_).copy_(output_);
  }

  void rotate(const Rotation& rotation) {
    const Groups groups = Groups::of_rotation(rotation, input_.sizes());
    if (is_fused_) {
      fused::hadamard(value(), groups, output_);
    } else {
      output_ = reference::hadamard(value(), groups);
    }
    value_ = &output_;
  }

  void shift(const Groups& groups, const at::Tensor& table, float sign) {
    if (is_fused_) {
      fused::shift(value(), groups, table, sign, output_);
    } else {
      output_ = reference::shift(value(), groups, table, sign);
    }
    value_ = &output_;
  }

  at::Tensor absmax(const Groups& groups, bool skip_nan) const {
    return is_fused_ ? fused::absmax(value(), groups, skip_nan)
                     : reference::absmax(value(), groups, skip_nan);
  }

  Scales make_scales(
      const kernels::Grid& grid,
      const at::Tensor& amax,
      const at::Tensor& tensor_amax) const {
    return is_fused_ ? fused::make_scales(grid, amax, tensor_amax)
                     : reference::make_scales(grid, amax, tensor_amax);
  }

  void quantize(
      const Groups& groups, const kernels::Grid& grid, const Scales& scales) {
    if (is_fused_) {
      fused::quantize(value(), groups, grid, scales, output_);
    } else {
      output_ = reference::quantize(value(), groups, grid, scales);
    }
    value_ = &output_;
  }

  /// Finds the scales and rounds in one pass, if a kernel can.
  bool try_quantize_rows(
      const Groups& groups,
      const kernels::Grid& grid,
      const at::Tensor& tensor_amax) {
    if (!is_fused_ || !fused::has_row_groups(output_, groups)) {
      return false;
    }
    fused::quantize_rows(value(), groups, grid, tensor_amax, output_);
    value_ = &output_;
    return true;
  }

 private:
  const at::Tensor& input_;
  const at::Tensor* value_;
  at::Tensor output_;
  bool is_fused_;
};

at::Tensor dynamic_bias(
    const at::Tensor& x, const Groups& groups, Bias::Method method) {
  if (method == Bias::Method::kMaxMin) {
    return ((groups.reduce(x, at::amax, 0) + groups.reduce(x, at::amin, 0)) / 2)
        .to(at::kFloat);
  }
  const auto mean = [](const at::Tensor& t, at::IntArrayRef axes, bool keep) {
    return t.mean(axes, keep);
  };
  return groups.reduce(x, mean, 0).to(at::kFloat);
}

/// Rounds the value of a Pipeline, with static or dynamic scales.
class Rounder {
 public:
  Rounder(const Config& cfg, const Parameters& parameters, const at::Tensor& x)
      : cfg_(cfg),
        parameters_(parameters),
        groups_(Groups::of_scales(cfg, x.sizes())) {
    if (parameters.scales.to_grid.defined()) {
      groups_.check(parameters.scales.to_grid, "range");
    }
  }

  /// Takes dynamic scales from the value as it is now.
  void measure(const Pipeline& pipeline) {
    if (!has_dynamic_scales(cfg_) || measured_.to_grid.defined()) {
      return;
    }
    if (cfg_.qscheme) {
      const at::Tensor& x = pipeline.value();
      Statistics s;
      s.min_val = groups_.reduce(x, at::amin, kInfinity).to(at::kFloat);
      s.max_val = groups_.reduce(x, at::amax, -kInfinity).to(at::kFloat);
      derive_range(cfg_, s);
      measured_ = reference::affine_scales(s);
      return;
    }
    if (has_signed_scales(cfg_)) {
      const at::Tensor extreme =
          reference::signed_extreme(pipeline.value(), groups_);
      amax_ = extreme.abs();
      measured_ = reference::make_scales(parameters_.grid, extreme, {});
      return;
    }
    amax_ = pipeline.absmax(groups_, skips_nan(parameters_.grid));
    measured_ =
        pipeline.make_scales(parameters_.grid, amax_, tensor_amax(pipeline));
  }

  /// Where the value is not clipped. Undefined if that is everywhere.
  at::Tensor unclipped(const Pipeline& pipeline) {
    if (scale_format(cfg_) == ScaleFormat::kE8M0) {
      return {};
    }
    measure(pipeline);
    const at::Tensor x = pipeline.value().to(at::kFloat);
    const auto spread = [&](const at::Tensor& table) {
      const at::Tensor near = reference::beside(x, table);
      return near.numel() == 1 ? near.reshape({}) : groups_.spread(near);
    };
    if (cfg_.qscheme) {
      const at::Tensor q =
          (x * spread(scales().to_grid)).round() + spread(scales().zero_point);
      return (q >= parameters_.grid.lo) & (q <= parameters_.grid.hi);
    }
    const at::Tensor& amax = parameters_.statistics.amax;
    return x.abs() <= spread(amax.defined() ? amax : amax_);
  }

  void round(Pipeline& pipeline) {
    if (!scales().to_grid.defined() && !cfg_.qscheme &&
        pipeline.try_quantize_rows(
            groups_, parameters_.grid, tensor_amax(pipeline))) {
      return;
    }
    measure(pipeline);
    pipeline.quantize(groups_, parameters_.grid, scales());
  }

  const Scales& scales() const {
    return has_dynamic_scales(cfg_) ? measured_ : parameters_.scales;
  }

 private:
  const at::Tensor& tensor_amax(const Pipeline& pipeline) {
    if (!cfg_.dynamic || scale_format(cfg_) != ScaleFormat::kE4M3) {
      return parameters_.statistics.amax;
    }
    if (!tensor_amax_.defined()) {
      tensor_amax_ = pipeline.absmax(Groups(groups_.sizes), /*skip_nan=*/true);
    }
    return tensor_amax_;
  }

  const Config& cfg_;
  const Parameters& parameters_;
  const Groups groups_;
  Scales measured_;
  at::Tensor amax_;
  at::Tensor tensor_amax_;
};

struct Call {
  int64_t head_axes;
  const Config& cfg;
  const Parameters& parameters;
};

struct Shift {
  Groups groups;
  at::Tensor table;
};

/// Returns what it subtracted.
std::optional<Shift> subtract_bias(
    Pipeline& pipeline,
    Rounder& rounder,
    const at::Tensor& x,
    const Call& call) {
  const Config& cfg = call.cfg;
  if (!cfg.bias) {
    return std::nullopt;
  }
  Shift bias{
      Groups::of_bias(*cfg.bias, x.sizes(), call.head_axes),
      call.parameters.statistics.bias};
  if (cfg.bias->dynamic) {
    bias.table = dynamic_bias(pipeline.value(), bias.groups, cfg.bias->method);
  }
  bias.groups.check(bias.table, "bias");
  // ModelOpt takes the range before it subtracts a dynamic bias.
  if (cfg.bias->dynamic && !has_dynamic_blocks(cfg)) {
    rounder.measure(pipeline);
  }
  pipeline.shift(bias.groups, bias.table, -1);
  return bias;
}

/// Everything between the rotations. Sets `unclipped`, unless it is null.
void round_with_bias(
    Pipeline& pipeline,
    const at::Tensor& x,
    const Call& call,
    at::Tensor* unclipped) {
  const Config& cfg = call.cfg;
  Rounder rounder(cfg, call.parameters, x);
  const std::optional<Shift> bias = subtract_bias(pipeline, rounder, x, call);
  check_sign(pipeline.value(), cfg);
  if (unclipped) {
    *unclipped = rounder.unclipped(pipeline);
  }
  rounder.round(pipeline);
  if (bias) {
    pipeline.shift(bias->groups, bias->table, +1);
  }
}

struct StraightThrough : torch::autograd::Function<StraightThrough> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;

  static at::Tensor forward(
      Context* context, const at::Tensor& x, const Call* call) {
    Pipeline pipeline(x);
    at::Tensor unclipped;
    round_with_bias(
        pipeline, x, *call, call->cfg.pass_through_bwd ? nullptr : &unclipped);
    context->save_for_backward({unclipped});
    return pipeline.take_result();
  }

  static Tensors backward(Context* context, Tensors gradients) {
    const at::Tensor unclipped = context->get_saved_variables()[0];
    return {
        unclipped.defined() ? gradients[0].masked_fill(~unclipped, 0)
                            : gradients[0],
        at::Tensor()};
  }
};

bool needs_gradient(const at::Tensor& x) {
  return x.requires_grad() && at::GradMode::is_enabled();
}

/// The transform is linear and symmetric, so it is its own gradient.
struct Rotate : torch::autograd::Function<Rotate> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;

  static at::Tensor forward(
      Context* context, const at::Tensor& x, int64_t block_size) {
    context->saved_data["block_size"] = block_size;
    return rotate(x, {.block_size = block_size});
  }

  static Tensors backward(Context* context, Tensors gradients) {
    const int64_t block_size = context->saved_data["block_size"].toInt();
    return {rotate(gradients[0], {.block_size = block_size}), at::Tensor()};
  }
};

/// May leave the result in `destination`, and then returns that.
at::Tensor round_all_tokens(
    const at::Tensor& x, const Call& call, const at::Tensor& destination = {}) {
  const Config& cfg = call.cfg;
  const bool rotates_back = cfg.rotate && cfg.rotate->rotate_back;
  if (needs_gradient(x)) {
    const at::Tensor y =
        StraightThrough::apply(cfg.rotate ? rotate(x, *cfg.rotate) : x, &call);
    return rotates_back ? rotate(y, *cfg.rotate) : y;
  }
  Pipeline pipeline(x, destination);
  if (cfg.rotate) {
    pipeline.rotate(*cfg.rotate);
  }
  round_with_bias(pipeline, x, call, nullptr);
  if (rotates_back) {
    pipeline.rotate(*cfg.rotate);
  }
  return pipeline.take_result();
}

} // namespace

at::Tensor fake_quantize(
    const at::Tensor& x,
    int64_t head_axes,
    const Config& cfg,
    const Parameters& parameters) {
  const Call call{head_axes, cfg, parameters};
  if (!keeps_tokens(cfg)) {
    return round_all_tokens(x, call);
  }
  const TokenRange rounded = rounded_tokens(cfg, x.sizes());
  const int64_t end = rounded.first + rounded.count;
  const TokenRange first{0, rounded.first};
  const TokenRange latest{end, token_count(x.sizes()) - end};
  at::Tensor y = at::empty_like(x);
  for (const TokenRange& exact : {first, latest}) {
    if (exact.count > 0) {
      exact.of(y).copy_(
          leaves_rotated(cfg) ? rotate(exact.of(x), *cfg.rotate) : exact.of(x));
    }
  }
  if (rounded.count > 0) {
    const at::Tensor part = rounded.of(y);
    const at::Tensor result = round_all_tokens(rounded.of(x), call, part);
    if (!result.is_same(part)) {
      part.copy_(result);
    }
  }
  return y;
}

RoundingInput rounding_input(
    const at::Tensor& whole,
    int64_t head_axes,
    const Config& cfg,
    const Parameters& parameters) {
  const at::Tensor x = rounded_part(whole.detach(), cfg);
  if (x.numel() == 0) {
    return {x, {}};
  }
  Pipeline pipeline(x);
  if (cfg.rotate) {
    pipeline.rotate(*cfg.rotate);
  }
  Rounder rounder(cfg, parameters, x);
  subtract_bias(pipeline, rounder, x, {head_axes, cfg, parameters});
  rounder.measure(pipeline);
  return {pipeline.value(), rounder.scales()};
}

Scales scales_for(
    const at::Tensor& x, const Config& cfg, const Parameters& parameters) {
  Rounder rounder(cfg, parameters, x);
  if (has_dynamic_scales(cfg)) {
    rounder.measure(Pipeline(x));
  }
  return rounder.scales();
}

at::Tensor rotate(const at::Tensor& x, const Rotation& rotation) {
  if (needs_gradient(x)) {
    return Rotate::apply(
        x, Groups::of_rotation(rotation, x.sizes()).extents.back());
  }
  Pipeline pipeline(x);
  pipeline.rotate(rotation);
  return pipeline.take_result();
}

void check_sign(const at::Tensor& x, const Config& cfg) {
  if (!cfg.is_unsigned || cfg.qscheme) {
    return;
  }
  constexpr const char* kMessage =
      "an unsigned format got a negative value; for a zero point, use "
      "'qscheme: affine'";
  const at::Tensor negative = x.amin() < 0;
  if (!x.is_cpu()) {
    at::_assert_async(negative.logical_not(), kMessage);
  } else if (negative.item<bool>()) {
    throw_error(kMessage);
  }
}

} // namespace attnquant::detail
