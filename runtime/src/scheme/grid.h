// The points that values are rounded to, and the arithmetic that gets there.
#pragma once

#include "scheme/formats.h"

#include <numeric>

namespace attnquant::detail {

/// With a group's factors `to` and `from`, and `round` clamped to the grid:
enum class Rounding {
  kInteger,         ///< round(x * to) / from
  kSteps,           ///< round(x * to) * from, for integers
  kFloat,           ///< round(x * to) * from
  kFloatByDivision, ///< round(x / to) * from, where NaN saturates
  kAffine, ///< (round(x * to) + zero_point, clamped, - zero_point) * from
  kLevels, ///< round(x * to) * from, where `from` is fitted to the points
};

struct Grid {
  Rounding rounding = Rounding::kInteger;
  ScaleFormat scale_format = ScaleFormat::kFloat32;
  float lo = 0;
  float hi = 0;
  NumberFormat format = {};
  /// Each range is the value of largest magnitude, and maps to `lo`.
  bool signed_scale = false;
  /// For kAffine: the smallest scale, and the zero point if it is a constant.
  float eps = 0;
  bool symmetric = false;
  float middle = 0;
  /// For kLevels.
  const Levels* levels = nullptr;

  static constexpr Grid of(const NumberFormat& format) {
    return {Rounding::kFloat, {}, -format.max, format.max, format};
  }

  /// Whether a code is an integer in two's complement.
  constexpr bool has_signed_codes() const {
    return lo < 0 && !format.is_float() && !levels;
  }
  /// Whether a scale is the grid's step, as it is stored, and not ModelOpt's
  /// factor.
  constexpr bool has_plain_steps() const {
    return signed_scale || scale_format == ScaleFormat::kFloat16;
  }
  /// Only ModelOpt's float32 scales take NaN as a group's range.
  constexpr bool skips_nan() const {
    return signed_scale || scale_format != ScaleFormat::kFloat32;
  }
  /// NVFP4: each block's scale is multiplied by one for the whole tensor.
  constexpr bool has_two_levels() const {
    return scale_format == ScaleFormat::kE4M3;
  }
  /// The tensor's range over its scale.
  constexpr float two_level_divisor() const {
    return hi * kE4M3.max;
  }
  /// Whether rounding leaves NaN as it is, but no code stands for it.
  constexpr bool loses_nan() const {
    return !format.has_nan && rounding != Rounding::kFloatByDivision &&
           rounding != Rounding::kAffine;
  }
  /// Integers are divided by `from`, while MX stores a factor.
  constexpr bool stores_inverse() const {
    return scale_format == ScaleFormat::kE8M0 && rounding == Rounding::kInteger;
  }
};

/// At or below this, a range counts as empty.
inline constexpr float kTinyAmax = 0x1p-24f;
/// Below this, an NVFP4 block scale counts as 1.
inline constexpr float kTinyBlockScale = 1e-5f;

/// The scales of Rounding::kLevels come from sums over magnitudes that are
/// rounded to this share of the largest. Sums of integers are the same in any
/// order, and so on any device.
inline constexpr float kFitUnits = 511;
/// A block's mean magnitude is mapped to each of these in turn, and the best
/// fit is kept. The first is that of the bell curve itself.
inline constexpr std::array kFitMeans{36.7f, 33.0f, 40.8f, 29.4f, 45.9f};
/// Times any level, this is still finite.
inline constexpr float kMaxLevelStep = 0x1p120f;

/// A row of codes is a stream of bits, the first channel in the lowest ones.
/// Integers are in two's complement, unless no point is negative.
struct Packing {
  int bits = 8;
  /// A row's zero points make a stream of their own, in as few bytes as it can.
  int zero_point_bits = 8;

  /// The fewest codes that fill whole bytes.
  constexpr int64_t unit() const {
    return 8 / std::gcd(8, bits);
  }
  /// With the zeros that fill the last unit.
  constexpr int64_t padded(int64_t channels) const {
    return (channels + unit() - 1) / unit() * unit();
  }
  constexpr int64_t row_bytes(int64_t channels) const {
    return padded(channels) * bits / 8;
  }
  constexpr int64_t zero_point_bytes(int64_t blocks) const {
    return (blocks * zero_point_bits + 7) / 8;
  }
};

/// With `keep_bits`, a token's row is the float32 that its codes are divided
/// by, and then those. The next row's float32 is aligned again.
inline constexpr int64_t kExactScaleBytes = sizeof(float);
constexpr int64_t exact_row_bytes(int64_t channels, int bits) {
  return kExactScaleBytes + (Packing{bits}.row_bytes(channels) + 3) / 4 * 4;
}

} // namespace attnquant::detail
