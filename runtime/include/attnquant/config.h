// What one quantizer does. The fields are named after the keys of `cfg` in a
// recipe file, and are meant for designated initializers:
//
//   Config{.format = Format::kE4M3, .axis = {1}}
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

// Only C++20 can generate ==, so C++17 has none.
#ifdef __cpp_impl_three_way_comparison
#define ATTNQUANT_EQUALITY(Type) bool operator==(const Type&) const = default;
#else
#define ATTNQUANT_EQUALITY(Type)
#endif

namespace attnquant {

/// The grid that values are rounded to. kGaussian has `num_bits` too, but its
/// levels are spaced for the bell curve that a rotation leaves.
enum class Format { kInteger, kE4M3, kE5M2, kE3M2, kE2M3, kE2M1, kGaussian };

/// How the scale of a block is stored: kE4M3 makes NVFP4, kE8M0 makes MX.
enum class ScaleFormat { kFloat32, kE4M3, kE8M0, kFloat16 };

/// As a block size, all of an axis: `null` in a recipe file.
inline constexpr int64_t kWholeAxis = 0;

/// Values in one block share a scale.
struct Blocks {
  /// Axis to block size. Along any other axis, each index has its own scale.
  std::map<int64_t, int64_t> sizes = {};
  /// Takes each block's range from the input at hand.
  bool dynamic = false;
  ScaleFormat scale_format = ScaleFormat::kFloat32;
  /// The scale takes the sign that maps the value of largest magnitude to the
  /// lowest integer, as in llama.cpp's Q4_0. Then no code goes unused.
  bool signed_scale = false;

  ATTNQUANT_EQUALITY(Blocks)
};

/// An offset that is subtracted before rounding and added back afterwards.
struct Bias {
  enum class Method { kMean, kMaxMin };

  /// The axes that are reduced. -4 stands for every batch axis, at any rank.
  std::vector<int64_t> axes = {-4, -2};
  bool dynamic = false;
  Method method = Method::kMean;

  ATTNQUANT_EQUALITY(Bias)
};

/// A Hadamard transform of the channels, before rounding.
struct Rotation {
  /// A power of two. By default, the largest that divides the channel count.
  std::optional<int64_t> block_size = {};
  /// Undoes the transform after rounding.
  bool rotate_back = false;
  /// Your own code or weights undo the transform, so no quantizer has to.
  bool unpaired = false;

  ATTNQUANT_EQUALITY(Rotation)
};

/// torch.ao's arithmetic, with a scale and a zero point.
struct QScheme {
  bool symmetric = false;
  /// By default, the range of `num_bits`.
  std::optional<int64_t> quant_min = {};
  std::optional<int64_t> quant_max = {};
  /// The smallest scale.
  double eps = 0x1p-23;
  /// With a scale, nothing is observed.
  std::optional<double> scale = {};
  int64_t zero_point = 0;

  ATTNQUANT_EQUALITY(QScheme)
};

/// How a static range is found.
struct Calibrator {
  enum class Method {
    kMax,
    kMinMax,
    kMovingAverage,
    // These three read a histogram, and are per tensor.
    kPercentile,
    kEntropy,
    kMse,
    /// Runs the calibration loop a second time.
    kMseSearch,
  };

  Method method = Method::kMax;
  /// For kMovingAverage.
  double averaging_constant = 0.01;
  /// For kPercentile.
  double percentile = 99.99;
  /// For kEntropy and kMse: the distance in bins between candidates.
  int64_t stride = 1;
  /// For kMseSearch: the candidates, as multiples of the maximum.
  double start_multiplier = 0.25;
  double stop_multiplier = 4.0;
  double step_size = 0.1;

  ATTNQUANT_EQUALITY(Calibrator)
};

/// The default is int8 with one scale, calibrated by the maximum.
struct Config {
  Format format = Format::kInteger;
  /// These three are for Format::kInteger. 32 bits are for a layer's bias, and
  /// take the product of the input and weight scales.
  int64_t num_bits = 8;
  bool is_unsigned = false;
  bool narrow_range = false;

  /// The axes that keep a scale for each index. Excludes `blocks`.
  std::vector<int64_t> axis = {};
  std::optional<Blocks> blocks = {};

  /// Takes the range from each input, and calibrates nothing.
  bool dynamic = false;
  /// An amax of 448, which makes FP8 a plain cast.
  bool use_constant_amax = false;
  std::optional<double> constant_amax = {};
  Calibrator calibrator = {};

  std::optional<Bias> bias = {};
  std::optional<Rotation> rotate = {};
  std::optional<QScheme> qscheme = {};

  /// If false, clipped values get no gradient.
  bool pass_through_bwd = true;

  /// This many first and latest tokens of each input are not rounded.
  int64_t keep_first = 0;
  int64_t keep_last = 0;
  /// Holds those tokens as integers of 4 to 8 bits, with a scale each. By
  /// default, they stay floats.
  std::optional<int64_t> keep_bits = {};

  /// For keys: scales each channel before the rotation, so that the error is
  /// least where the queries are large.
  bool balance = false;

  ATTNQUANT_EQUALITY(Config)
};

} // namespace attnquant

#undef ATTNQUANT_EQUALITY
