// The arithmetic of each format. backend/aten has the same in ATen
// operators, and both must give the same bits.
//
// Highway includes this file once for each target.
#if defined(ATTNQUANT_FORMATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTNQUANT_FORMATS_INL_H
#undef ATTNQUANT_FORMATS_INL_H
#else
#define ATTNQUANT_FORMATS_INL_H
#endif

#include "backend/cpu/kernels/storage-inl.h"

#include <limits>

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE {

// Both return `b` if either is NaN, which x86 does in one instruction.
#if HWY_ARCH_X86 && HWY_TARGET != HWY_EMU128
HWY_INLINE Floats min_or_second(Floats a, Floats b) {
  return hn::Min(a, b);
}
HWY_INLINE Floats max_or_second(Floats a, Floats b) {
  return hn::Max(a, b);
}
#else
HWY_INLINE Floats min_or_second(Floats a, Floats b) {
  return hn::IfThenElse(hn::Lt(a, b), a, b);
}
HWY_INLINE Floats max_or_second(Floats a, Floats b) {
  return hn::IfThenElse(hn::Gt(a, b), a, b);
}
#endif

/// Ties go to even. Beyond every integer grid, the result only stays beyond.
HWY_INLINE Floats round_to_integer(Floats v) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Round(v);
#else
  // Highway's emulation drops the sign of a zero.
  const Floats anchor = splat(0x1p23f);
  return hn::CopySignToAbs(hn::Sub(hn::Add(hn::Abs(v), anchor), anchor), v);
#endif
}

HWY_INLINE Floats nearest_level(const Levels& levels, int count, Floats size) {
  Floats level = splat(levels.points[0]);
  for (int i = 1; i < count; ++i) {
    level = hn::IfThenElse(
        hn::Ge(size, splat(levels.starts[i])), splat(levels.points[i]), level);
  }
  return level;
}

/// The scales of one vector of values.
struct Entry {
  Floats to_grid;
  Floats from_grid;
  Floats zero_point;
};

/// A Grid in registers.
struct Rounder {
  explicit HWY_INLINE Rounder(const Grid& grid)
      : lo(splat(grid.lo)),
        hi(splat(grid.hi)),
        min_normal(bits_of(splat(grid.format.min_normal()))),
        anchor_factor(
            splat(static_cast<float>(1 << (23 - grid.format.mantissa_bits)))),
        levels(grid.levels) {}

  /// Adding a power of two whose spacing is the grid's, and taking it away
  /// again, rounds to nearest even. The products are exact, fused or not.
  HWY_INLINE Floats round_magnitude(Floats magnitude) const {
    const Ints exponent =
        hn::And(bits_of(magnitude), splat_bits(kExponentMask));
    const Floats binade = from_bits(hn::Max(exponent, min_normal));
    return hn::NegMulAdd(
        binade, anchor_factor, hn::MulAdd(binade, anchor_factor, magnitude));
  }

  template <Rounding kRounding>
  HWY_INLINE Floats to_grid(Floats x, const Entry& e) const {
    using enum Rounding;
    if constexpr (kRounding == kInteger || kRounding == kSteps) {
      const Floats q = round_to_integer(hn::Mul(x, e.to_grid));
      return max_or_second(lo, min_or_second(hi, q));
    } else if constexpr (kRounding == kAffine) {
      const Floats q =
          hn::Add(round_to_integer(hn::Mul(x, e.to_grid)), e.zero_point);
      return min_or_second(max_or_second(q, lo), hi);
    } else if constexpr (kRounding == kLevels) {
      const Floats level =
          nearest_level(*levels, levels->count, hn::Mul(hn::Abs(x), e.to_grid));
      return hn::IfThenElse(hn::IsNaN(x), x, hn::CopySignToAbs(level, x));
    } else {
      const Floats magnitude = hn::Abs(x);
      const Floats scaled =
          kRounding == kFloat
              ? min_or_second(hi, hn::Mul(magnitude, e.to_grid))
              : min_or_second(hn::Div(magnitude, e.to_grid), hi);
      return hn::Or(round_magnitude(scaled), hn::Xor(x, magnitude));
    }
  }

  template <Rounding kRounding>
  static HWY_INLINE Floats from_grid(Floats point, const Entry& e) {
    if constexpr (kRounding == Rounding::kInteger) {
      return hn::Div(point, e.from_grid);
    } else if constexpr (kRounding == Rounding::kAffine) {
      return hn::Mul(hn::Sub(point, e.zero_point), e.from_grid);
    } else {
      return hn::Mul(point, e.from_grid);
    }
  }

  Floats lo;
  Floats hi;
  Ints min_normal;
  Floats anchor_factor;
  const Levels* levels;
};

HWY_INLINE Floats round_scale(const NumberFormat& format, Floats size) {
  const Rounder rounder(Grid::of(format));
  return rounder.round_magnitude(min_or_second(rounder.hi, size));
}

/// MX: the next power of two, from 2^-127 to 2^127.
HWY_INLINE Floats power_of_two_scale(const Grid& grid, Floats amax) {
  const Floats finite = hn::Min(amax, splat(std::numeric_limits<float>::max()));
  const Ints ratio = bits_of(hn::Div(finite, splat(grid.hi)));
  const Ints smallest = bits_of(splat(0x1p-127f));
  const Ints ceiling = hn::Min(
      hn::And(hn::Add(ratio, splat_bits(0x7fffff)), splat_bits(kExponentMask)),
      bits_of(splat(0x1p127f)));
  const Floats scale =
      from_bits(hn::IfThenElse(hn::Gt(ratio, smallest), ceiling, smallest));
  return hn::IfThenElse(hn::Eq(amax, splat(0)), splat(1), scale);
}

/// Saturates, and is 1 where it would vanish, so that the block gives zeros.
HWY_INLINE Floats plain_step(const Grid& grid, Floats range) {
  const Floats step =
      hn::Div(range, splat(grid.signed_scale ? grid.lo : grid.hi));
  Floats size = hn::Abs(step);
  if (grid.scale_format == ScaleFormat::kFloat16) {
    size = round_scale(kHalf, size);
  }
  size = hn::Min(size, splat(std::numeric_limits<float>::max()));
  return hn::IfThenElse(
      hn::Lt(size, splat(kTinyAmax)), splat(1), hn::CopySignToAbs(size, step));
}

/// What `from_grid` takes for a scale as it is stored.
HWY_INLINE Floats
factor_of(const Grid& grid, Floats stored, float tensor_scale) {
  if (grid.has_two_levels()) {
    const Floats step = hn::Mul(stored, splat(tensor_scale));
    return hn::IfThenElse(hn::Lt(step, splat(kTinyBlockScale)), splat(1), step);
  }
  return grid.stores_inverse() ? hn::Div(splat(1), stored) : stored;
}

struct GroupScales {
  Entry entry;
  Floats stored;
};

HWY_INLINE GroupScales
scales_for(const Grid& grid, Floats amax, float tensor_scale) {
  const Floats one = splat(1);
  if (!grid.skips_nan()) {
    const auto tiny = hn::Le(amax, splat(kTinyAmax));
    const Floats range = hn::IfThenElse(tiny, one, amax);
    if (grid.rounding == Rounding::kInteger) {
      const Floats scale = hn::Div(splat(grid.hi), range);
      return {{hn::IfThenZeroElse(tiny, scale), scale, one}, scale};
    }
    const Floats scale = hn::Mul(hn::Div(one, range), splat(grid.hi));
    const Floats step = hn::Div(one, scale);
    return {{scale, step, one}, step};
  }
  Floats stored;
  if (grid.has_two_levels()) {
    const Floats ratio = hn::Div(amax, splat(grid.hi * tensor_scale));
    stored = round_scale(kE4M3, min_or_second(ratio, splat(kE4M3.max)));
  } else {
    stored = grid.has_plain_steps() ? plain_step(grid, amax)
                                    : power_of_two_scale(grid, amax);
  }
  const Floats from = factor_of(grid, stored, tensor_scale);
  const bool is_own_inverse = grid.rounding == Rounding::kFloatByDivision ||
                              grid.rounding == Rounding::kInteger;
  return {{is_own_inverse ? from : hn::Div(one, from), from, one}, stored};
}

/// torch.ao's scale and zero point. `low` and `high` lie on either side of 0.
HWY_INLINE GroupScales
affine_scales(const Grid& grid, Floats low, Floats high) {
  const float steps = grid.hi - grid.lo;
  const Floats amax = from_bits(hn::Max(bits_of(hn::Abs(low)), bits_of(high)));
  Floats scale = max_or_second(
      splat(grid.eps),
      grid.symmetric ? hn::Div(amax, splat(steps / 2))
                     : hn::Div(hn::Sub(high, low), splat(steps)));
  if (grid.scale_format == ScaleFormat::kFloat16) {
    scale = round_scale(kHalf, max_or_second(splat(kTinyAmax), scale));
  }
  const Floats lo = splat(grid.lo);
  const Floats zero = hn::Sub(lo, round_to_integer(hn::Div(low, scale)));
  return {
      {hn::Div(splat(1), scale),
       scale,
       grid.symmetric ? splat(grid.middle)
                      : min_or_second(splat(grid.hi), max_or_second(lo, zero))},
      scale};
}

} // namespace attnquant::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
