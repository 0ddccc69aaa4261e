#include "quant/fake_quant.h"

#include "error.h"
#include "quant/exact_tokens.h"
#include "quant/pipeline.h"
#include "quant/reference.h"
#include "recipe/config_traits.h"

#include <optional>

namespace attnquant::detail {
namespace {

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
  if (const auto type = working_type(cfg, x.scalar_type());
      type != x.scalar_type()) {
    return round_all_tokens(x.to(type), call).to(x.scalar_type());
  }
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
  const at::Tensor x = rounded_part(whole.detach(), cfg)
                           .to(working_type(cfg, whole.scalar_type()));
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

at::ScalarType working_type(const Config& cfg, at::ScalarType input) {
  const bool needs_float = cfg.bias && cfg.rotate && cfg.rotate->rotate_back;
  return needs_float && c10::elementSize(input) == 2 ? at::kFloat : input;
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
