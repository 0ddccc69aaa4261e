// The arithmetic of each format. quant/reference.cpp has the same in ATen
// operators, and both must give the same bits.
//
// Highway includes this file once for each target.
#if defined(ATTNQUANT_FORMATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTNQUANT_FORMATS_INL_H
#undef ATTNQUANT_FORMATS_INL_H
#else
#define ATTNQUANT_FORMATS_INL_H
#endif

#include "kernels/kernels.h"
#include "kernels/storage-inl.h"

#include <limits>

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE {

// Both return `b` if either is NaN, which x86 does in one instruction.
#if HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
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
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4
  return hn::Round(v);
#else
  // Highway's emulation drops the sign of a zero.
  const Floats anchor = splat(0x1p23f);
  return hn::CopySignToAbs(hn::Sub(hn::Add(hn::Abs(v), anchor), anchor), v);
#endif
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
        min_normal(bits_of(splat(grid.min_normal))),
        anchor_factor(splat(1 << (23 - grid.mantissa_bits))) {}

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
  HWY_INLINE Floats apply(Floats x, const Entry& e) const {
    if constexpr (kRounding == Rounding::kInteger) {
      const Floats q = round_to_integer(hn::Mul(x, e.to_grid));
      return hn::Div(max_or_second(lo, min_or_second(hi, q)), e.from_grid);
    } else if constexpr (kRounding == Rounding::kSteps) {
      const Floats q = round_to_integer(hn::Mul(x, e.to_grid));
      return hn::Mul(max_or_second(lo, min_or_second(hi, q)), e.from_grid);
    } else if constexpr (kRounding == Rounding::kAffine) {
      const Floats q =
          hn::Add(round_to_integer(hn::Mul(x, e.to_grid)), e.zero_point);
      const Floats clamped = min_or_second(max_or_second(q, lo), hi);
      return hn::Mul(hn::Sub(clamped, e.zero_point), e.from_grid);
    } else {
      const Floats magnitude = hn::Abs(x);
      const Floats scaled =
          kRounding == Rounding::kFloat
              ? min_or_second(hi, hn::Mul(magnitude, e.to_grid))
              : min_or_second(hn::Div(magnitude, e.to_grid), hi);
      const Floats y = hn::Mul(round_magnitude(scaled), e.from_grid);
      return hn::Or(y, hn::Xor(x, magnitude));
    }
  }

  Floats lo;
  Floats hi;
  Ints min_normal;
  Floats anchor_factor;
};

/// NVFP4: an E4M3 number times the tensor's scale.
HWY_INLINE Floats
two_level_scale(const Grid& grid, Floats amax, float tensor_amax) {
  const float tensor_scale = tensor_amax / (grid.hi * kE4M3Grid.hi);
  const Rounder e4m3(kE4M3Grid);
  const Floats ratio = hn::Div(amax, splat(grid.hi * tensor_scale));
  const Floats scale = hn::Mul(
      e4m3.round_magnitude(min_or_second(ratio, e4m3.hi)), splat(tensor_scale));
  return hn::IfThenElse(hn::Lt(scale, splat(kTinyBlockScale)), splat(1), scale);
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
    const Rounder half(kFloat16Grid);
    size = half.round_magnitude(hn::Min(size, half.hi));
  }
  size = hn::Min(size, splat(std::numeric_limits<float>::max()));
  return hn::IfThenElse(
      hn::Lt(size, splat(kTinyAmax)), splat(1), hn::CopySignToAbs(size, step));
}

/// Returns {to_grid, from_grid}.
HWY_INLINE Pair scales_for(const Grid& grid, Floats amax, float tensor_amax) {
  const Floats one = splat(1);
  if (grid.scale_format == ScaleFormat::kFloat32 && !grid.signed_scale) {
    const auto tiny = hn::Le(amax, splat(kTinyAmax));
    const Floats range = hn::IfThenElse(tiny, one, amax);
    if (grid.rounding == Rounding::kInteger) {
      const Floats scale = hn::Div(splat(grid.hi), range);
      return {hn::IfThenZeroElse(tiny, scale), scale};
    }
    const Floats scale = hn::Mul(hn::Div(one, range), splat(grid.hi));
    return {scale, hn::Div(one, scale)};
  }
  const Floats step = has_plain_steps(grid) ? plain_step(grid, amax)
                      : grid.scale_format == ScaleFormat::kE4M3
                          ? two_level_scale(grid, amax, tensor_amax)
                          : power_of_two_scale(grid, amax);
  if (grid.rounding == Rounding::kFloatByDivision) {
    return {step, step};
  }
  const Floats inverse = hn::Div(one, step);
  return {inverse, grid.rounding == Rounding::kInteger ? inverse : step};
}

} // namespace attnquant::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
