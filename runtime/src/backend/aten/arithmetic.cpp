#include "backend/aten/arithmetic.h"

#include "base/error.h"

#include <bit>
#include <cmath>
#include <limits>

namespace attnquant::detail {
namespace {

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

/// Saturates.
at::Tensor round_magnitude(const at::Tensor& size, const NumberFormat& format) {
  const at::Tensor magnitude = size.clamp_max(format.max);
  const at::Tensor binade =
      from_bits(bits_of(magnitude).bitwise_and(kExponentMask));
  const at::Tensor spacing = binade.clamp_min(format.min_normal()) *
                             std::ldexp(1.0, -format.mantissa_bits);
  return (magnitude / spacing).round() * spacing;
}

/// Like clamp_max, but NaN becomes `limit` too.
at::Tensor saturate(const at::Tensor& x, float limit) {
  return x.masked_fill(x.lt(limit).logical_not(), limit);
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
          ? round_magnitude(step.abs(), kHalf)
          : step.abs().clamp_max(std::numeric_limits<float>::max());
  return size.copysign(step).masked_fill(size < kTinyAmax, 1);
}

at::Tensor nearest_level(const at::Tensor& size, const Levels& levels) {
  at::Tensor level = at::full_like(size, levels.points[0]);
  for (int i = 1; i < levels.count; ++i) {
    level.masked_fill_(size >= levels.starts[i], levels.points[i]);
  }
  return level;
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

at::Tensor middle(const at::Tensor& a, const at::Tensor& b) {
  const at::Tensor sum = a + b;
  return at::where(sum.isinf(), a / 2 + b / 2, sum / 2);
}

at::Tensor narrowed(const at::Tensor& x, at::ScalarType type) {
  return (type == at::kHalf ? x.where(x.isinf(), x.clamp(-kHalf.max, kHalf.max))
                            : x)
      .to(type);
}

at::Tensor signed_extreme(const at::Tensor& x, const Groups& groups) {
  const at::Tensor numbers = x.masked_fill(x.isnan(), 0);
  const at::Tensor min = groups.reduce(numbers, at::amin, 0);
  const at::Tensor max = groups.reduce(numbers, at::amax, 0);
  return at::where(max > -min, max, min).to(at::kFloat);
}

Scales scales_for_range(
    const Grid& grid, const at::Tensor& amax, const at::Tensor& tensor_scale) {
  if (!grid.skips_nan()) {
    const at::Tensor tiny = amax <= kTinyAmax;
    const at::Tensor range = amax.masked_fill(tiny, 1);
    if (grid.rounding == Rounding::kInteger) {
      const at::Tensor scale = at::full_like(range, grid.hi) / range;
      return {scale.masked_fill(tiny, 0), scale, {}, scale};
    }
    const at::Tensor scale = range.reciprocal() * grid.hi;
    const at::Tensor step = scale.reciprocal();
    return {scale, step, {}, step};
  }
  at::Tensor stored;
  if (grid.has_two_levels()) {
    const at::Tensor ratio = amax / (beside(amax, tensor_scale) * grid.hi);
    stored = round_magnitude(saturate(ratio, kE4M3.max), kE4M3);
  } else {
    stored = grid.has_plain_steps() ? plain_step(grid, amax)
                                    : power_of_two_scale(grid, amax);
  }
  const at::Tensor from = factor_of(grid, stored, tensor_scale);
  const bool is_own_inverse = grid.rounding == Rounding::kFloatByDivision ||
                              grid.rounding == Rounding::kInteger;
  return {is_own_inverse ? from : from.reciprocal(), from, {}, stored};
}

Scales scales_for_extremes(
    const Grid& grid, const at::Tensor& min, const at::Tensor& max) {
  const at::Tensor low = min.clamp_max(0);
  const at::Tensor high = max.clamp_min(0);
  const double steps = grid.hi - grid.lo;
  at::Tensor scale = grid.symmetric ? divide(high.maximum(low.abs()), steps / 2)
                                    : divide(high - low, steps);
  scale = scale.clamp_min(grid.eps);
  if (grid.scale_format == ScaleFormat::kFloat16) {
    scale = round_magnitude(scale.clamp_min(kTinyAmax), kHalf);
  }
  return affine_scales(
      scale,
      grid.symmetric
          ? at::full_like(scale, grid.middle)
          : (grid.lo - (low / scale).round()).clamp(grid.lo, grid.hi));
}

Scales fit_levels(const Grid& grid, const at::Tensor& x, const Groups& groups) {
  const auto total = [&](const at::Tensor& whole_numbers) {
    const auto sum = [](const at::Tensor& t, at::IntArrayRef axes, bool keep) {
      return t.sum(axes, keep);
    };
    return groups.reduce(whole_numbers.to(at::kLong), sum, 0).to(at::kFloat);
  };
  const at::Tensor size = x.to(at::kFloat).abs().nan_to_num(0);
  const at::Tensor amax = groups.reduce(size, at::amax, 0);
  const at::Tensor tiny = amax <= kTinyAmax;
  const at::Tensor to_units =
      at::full_like(amax, kFitUnits) / amax.masked_fill(tiny, 1);
  const at::Tensor units = (size * groups.spread(to_units)).round();
  const at::Tensor per_mean =
      to_units * total(at::ones_like(size)) / total(units).clamp_min(1);
  const at::Tensor energy = total(units * units);

  at::Tensor best = at::zeros_like(amax);
  at::Tensor to = best;
  at::Tensor step = best;
  for (const float mean : kFitMeans) {
    const at::Tensor factor = per_mean * mean;
    const at::Tensor points =
        nearest_level(size * groups.spread(factor), *grid.levels);
    const at::Tensor overlap = total(units * points).clamp_min(1);
    const at::Tensor least_squares = overlap / total(points * points);
    const at::Tensor merit = overlap * least_squares;
    const at::Tensor is_better = merit > best;
    best = merit.where(is_better, best);
    to = factor.where(is_better, to);
    step = (energy / overlap + least_squares).where(is_better, step);
  }
  step = (step * 0.5 / to_units).masked_fill(tiny, 0);
  step = grid.scale_format == ScaleFormat::kFloat16
             ? round_magnitude(step, kHalf)
             : step.clamp_max(kMaxLevelStep);
  return {to, step, {}, step};
}

Scales affine_scales(const at::Tensor& scale, const at::Tensor& zero_point) {
  return {scale.reciprocal(), scale, zero_point, scale};
}

at::Tensor factor_of(
    const Grid& grid,
    const at::Tensor& stored,
    const at::Tensor& tensor_scale) {
  if (grid.has_two_levels()) {
    const at::Tensor step = stored * beside(stored, tensor_scale);
    return step.masked_fill(step < kTinyBlockScale, 1);
  }
  return grid.stores_inverse() ? stored.reciprocal() : stored;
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
  if (grid.levels) {
    return x.where(
        x.isnan(), nearest_level(x.abs() * to, *grid.levels).copysign(x));
  }
  const at::Tensor scaled = grid.rounding == Rounding::kFloat
                                ? x.abs() * to
                                : saturate(x.abs() / to, grid.hi);
  return round_magnitude(scaled, grid.format).copysign(x);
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

bool holds(const at::Tensor& flag) {
  return !flag.is_meta() && flag.item<bool>();
}

void refuse_if(const at::Tensor& is_wrong, const char* message) {
  if (holds(is_wrong)) {
    throw_error(message);
  }
}

} // namespace attnquant::detail
