#include "quant/reference.h"

#include <bit>
#include <cmath>
#include <limits>

namespace attnquant::detail::reference {
namespace {

using kernels::Grid;
using kernels::Rounding;

constexpr int32_t kExponentMask = 0x7f800000;

at::Tensor bits_of(const at::Tensor& x) {
  return x.view(at::kInt);
}

at::Tensor from_bits(const at::Tensor& bits) {
  return bits.view(at::kFloat);
}

int32_t bits_of(float value) {
  return std::bit_cast<int32_t>(value);
}

/// Rounds a magnitude of at most `grid.hi` to a float format.
at::Tensor round_magnitude(const at::Tensor& magnitude, const Grid& grid) {
  const at::Tensor binade =
      from_bits(bits_of(magnitude).bitwise_and(kExponentMask));
  const at::Tensor spacing =
      binade.clamp_min(grid.min_normal) * std::ldexp(1.0, -grid.mantissa_bits);
  return (magnitude / spacing).round() * spacing;
}

/// Like clamp_max, but NaN becomes `limit` too.
at::Tensor saturate(const at::Tensor& x, float limit) {
  return x.masked_fill(x.lt(limit).logical_not(), limit);
}

at::Tensor two_level_scale(
    const Grid& grid, const at::Tensor& amax, const at::Tensor& tensor_amax) {
  const at::Tensor outer = tensor_scale(grid, tensor_amax);
  return two_level_step(block_scale(grid, amax, outer), outer);
}

at::Tensor power_of_two_scale(const Grid& grid, const at::Tensor& amax) {
  const at::Tensor ratio =
      divide(amax.clamp_max(std::numeric_limits<float>::max()), grid.hi);
  const at::Tensor ceiling = (bits_of(ratio) + 0x7fffff)
                                 .bitwise_and(kExponentMask)
                                 .clamp_max(bits_of(0x1p127f));
  return from_bits(ceiling)
      .masked_fill(ratio <= 0x1p-127f, 0x1p-127f)
      .masked_fill(amax == 0, 1);
}

at::Tensor plain_step(const Grid& grid, const at::Tensor& range) {
  const at::Tensor step = divide(range, grid.signed_scale ? grid.lo : grid.hi);
  const at::Tensor size =
      grid.scale_format == ScaleFormat::kFloat16
          ? round_to_float16(step.abs())
          : step.abs().clamp_max(std::numeric_limits<float>::max());
  return size.copysign(step).masked_fill(size < kernels::kTinyAmax, 1);
}

at::Tensor spread_beside(
    const at::Tensor& x, const Groups& groups, const at::Tensor& table) {
  return groups.spread(beside(x, table));
}

} // namespace

at::Tensor divide(const at::Tensor& x, double divisor) {
  return x / at::full({}, divisor, x.options());
}

at::Tensor beside(const at::Tensor& x, const at::Tensor& table) {
  // Only a copy to the host has to wait.
  return table.to(x.device(), /*non_blocking=*/!x.is_cpu());
}

at::Tensor absmax(const at::Tensor& x, const Groups& groups, bool skip_nan) {
  at::Tensor magnitude = x.abs();
  if (skip_nan) {
    magnitude.masked_fill_(x.isnan(), 0);
  }
  return groups.reduce(magnitude, at::amax, 0).to(at::kFloat);
}

at::Tensor signed_extreme(const at::Tensor& x, const Groups& groups) {
  const at::Tensor numbers = x.masked_fill(x.isnan(), 0);
  const at::Tensor min = groups.reduce(numbers, at::amin, 0);
  const at::Tensor max = groups.reduce(numbers, at::amax, 0);
  return at::where(max > -min, max, min).to(at::kFloat);
}

at::Tensor round_to_float16(const at::Tensor& magnitude) {
  const Grid& half = kernels::kFloat16Grid;
  return round_magnitude(magnitude.clamp_max(half.hi), half);
}

Scales make_scales(
    const Grid& grid, const at::Tensor& amax, const at::Tensor& tensor_amax) {
  if (grid.scale_format == ScaleFormat::kFloat32 && !grid.signed_scale) {
    const at::Tensor tiny = amax <= kernels::kTinyAmax;
    const at::Tensor range = amax.masked_fill(tiny, 1);
    if (grid.rounding == Rounding::kInteger) {
      const at::Tensor scale = at::full_like(range, grid.hi) / range;
      return {scale.masked_fill(tiny, 0), scale, {}};
    }
    const at::Tensor scale = range.reciprocal() * grid.hi;
    return {scale, scale.reciprocal(), {}};
  }
  const at::Tensor step =
      has_plain_steps(grid) ? plain_step(grid, amax)
      : grid.scale_format == ScaleFormat::kE8M0
          ? power_of_two_scale(grid, amax)
          : two_level_scale(
                grid,
                amax,
                tensor_amax.defined() ? beside(amax, tensor_amax).reshape({})
                                      : amax.max());
  if (grid.rounding == Rounding::kFloatByDivision) {
    return {step, step, {}};
  }
  const at::Tensor inverse = step.reciprocal();
  return {inverse, grid.rounding == Rounding::kInteger ? inverse : step, {}};
}

Scales affine_scales(const Statistics& s) {
  return {s.scale.reciprocal(), s.scale, s.zero_point};
}

at::Tensor tensor_scale(const Grid& grid, const at::Tensor& tensor_amax) {
  return divide(tensor_amax, grid.hi * kernels::kE4M3Grid.hi);
}

at::Tensor block_scale(
    const Grid& grid, const at::Tensor& amax, const at::Tensor& tensor_scale) {
  const Grid& e4m3 = kernels::kE4M3Grid;
  return round_magnitude(
      saturate(amax / (tensor_scale * grid.hi), e4m3.hi), e4m3);
}

at::Tensor two_level_step(
    const at::Tensor& block_scale, const at::Tensor& tensor_scale) {
  const at::Tensor step = block_scale * tensor_scale;
  return step.masked_fill(step < kernels::kTinyBlockScale, 1);
}

at::Tensor to_grid(
    const at::Tensor& input,
    const Groups& groups,
    const Grid& grid,
    const Scales& scales) {
  const at::Tensor x = input.to(at::kFloat);
  const at::Tensor to = spread_beside(x, groups, scales.to_grid);
  if (grid.rounding == Rounding::kInteger ||
      grid.rounding == Rounding::kSteps) {
    const at::Tensor q = (x * to).round();
    // Unlike clamp, this keeps -0 where the lower bound is 0.
    return q.masked_fill(q < grid.lo, grid.lo).clamp_max(grid.hi);
  }
  if (grid.rounding == Rounding::kAffine) {
    return ((x * to).round() + spread_beside(x, groups, scales.zero_point))
        .nan_to_num(grid.lo)
        .clamp(grid.lo, grid.hi);
  }
  const at::Tensor scaled = grid.rounding == Rounding::kFloat
                                ? (x.abs() * to).clamp_max(grid.hi)
                                : saturate(x.abs() / to, grid.hi);
  return round_magnitude(scaled, grid).copysign(x);
}

at::Tensor from_grid(
    const at::Tensor& points,
    const Groups& groups,
    const Grid& grid,
    const Scales& scales) {
  const at::Tensor from = spread_beside(points, groups, scales.from_grid);
  if (grid.rounding == Rounding::kInteger) {
    return points.div_(from);
  }
  if (grid.rounding == Rounding::kAffine) {
    points.sub_(spread_beside(points, groups, scales.zero_point));
  }
  return points.mul_(from);
}

at::Tensor quantize(
    const at::Tensor& x,
    const Groups& groups,
    const Grid& grid,
    const Scales& scales) {
  return from_grid(to_grid(x, groups, grid, scales), groups, grid, scales)
      .to(x.scalar_type());
}

at::Tensor shift(
    const at::Tensor& x,
    const Groups& groups,
    const at::Tensor& table,
    float sign) {
  return (x.to(at::kFloat) + groups.spread(beside(x, table)) * sign)
      .to(x.scalar_type());
}

at::Tensor hadamard(const at::Tensor& x, const Groups& groups) {
  const int64_t size = groups.extents.back();
  at::Tensor y = x.to(at::kFloat);
  for (int64_t stride = 1; stride < size; stride *= 2) {
    const std::vector<at::Tensor> half = y.reshape({-1, 2, stride}).unbind(1);
    y = at::stack({half[0] + half[1], half[0] - half[1]}, 1);
  }
  return (y.reshape(x.sizes()) * static_cast<float>(1 / std::sqrt(size)))
      .to(x.scalar_type());
}

} // namespace attnquant::detail::reference
