// The table of formats. All that depends on a format is derived from its row.
#pragma once

#include <attnquant/config.h>

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

namespace attnquant::detail {

/// The positive points of a grid that has no formula. They are whole numbers
/// that fit an int8, so attention multiplies them as it does integer codes. A
/// code is an index into them, below a sign bit.
struct Levels {
  constexpr Levels(std::initializer_list<float> list)
      : count(static_cast<int>(list.size())) {
    std::ranges::copy(list, points.begin());
    for (int i = 1; i < count; ++i) {
      starts[i] = (points[i - 1] + points[i]) / 2;
    }
  }

  int count;
  std::array<float, 8> points = {};
  /// The least magnitude that rounds to each point.
  std::array<float, 8> starts = {};
};

/// Lloyd and Max's for 2, 3 and 4 bits, for a standard deviation of 46.
inline constexpr std::array kGaussianLevels{
    Levels{21, 69},
    Levels{11, 35, 62, 99},
    Levels{6, 18, 30, 43, 58, 74, 95, 126}};

struct NumberFormat {
  Format id = Format::kInteger;
  std::string_view name;
  /// 0 for integers and levels, whose width comes from the Config.
  int exponent_bits = 0;
  int mantissa_bits = 0;
  float max = 0;
  /// Whether the code whose magnitude is all ones means NaN.
  bool has_nan = false;
  /// For each width from 2 bits on.
  std::span<const Levels> levels = {};

  constexpr bool is_float() const {
    return exponent_bits > 0;
  }
  constexpr int bits() const {
    return 1 + exponent_bits + mantissa_bits;
  }
  constexpr int exponent_bias() const {
    return is_float() ? (1 << (exponent_bits - 1)) - 1 : 0;
  }
  constexpr float min_normal() const {
    return 2.0f / static_cast<float>(1 << exponent_bias());
  }
};

inline constexpr NumberFormat kE4M3{Format::kE4M3, "e4m3", 4, 3, 448, true};
/// Only for scales.
inline constexpr NumberFormat kHalf{{}, "e5m10", 5, 10, 65504, true};

inline constexpr std::array kFormats{
    NumberFormat{Format::kInteger, "int"},
    NumberFormat{
        Format::kGaussian, "gaussian", 0, 0, 0, false, kGaussianLevels},
    kE4M3,
    NumberFormat{Format::kE5M2, "e5m2", 5, 2, 57344, true},
    NumberFormat{Format::kE3M2, "e3m2", 3, 2, 28},
    NumberFormat{Format::kE2M3, "e2m3", 2, 3, 7.5f},
    NumberFormat{Format::kE2M1, "e2m1", 2, 1, 6}};

struct ScaleType {
  ScaleFormat id;
  std::string_view name;
  int bytes;
};

inline constexpr std::array kScaleTypes{
    ScaleType{ScaleFormat::kFloat32, "e8m23", 4},
    ScaleType{ScaleFormat::kE4M3, kE4M3.name, 1},
    ScaleType{ScaleFormat::kE8M0, "e8m0", 1},
    ScaleType{ScaleFormat::kFloat16, kHalf.name, 2}};

constexpr const NumberFormat& describe(Format id) {
  return *std::ranges::find(kFormats, id, &NumberFormat::id);
}
constexpr const ScaleType& describe(ScaleFormat id) {
  return *std::ranges::find(kScaleTypes, id, &ScaleType::id);
}

} // namespace attnquant::detail
