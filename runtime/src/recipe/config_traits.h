// What follows from a Config.
#pragma once

#include <attnquant/config.h>

#include <string_view>

namespace attnquant::detail {

inline constexpr float kE4M3Max = 448;

// The words of recipe files, in the order of their enums.
inline constexpr std::string_view kFormatNames[] = {
    "int", "e4m3", "e5m2", "e3m2", "e2m3", "e2m1"};
inline constexpr std::string_view kScaleFormatNames[] = {
    "e8m23", "e4m3", "e8m0", "e5m10"};
inline constexpr std::string_view kTypeNames[] = {"static", "dynamic"};
inline constexpr std::string_view kRotateModeNames[] = {
    "rotate", "rotate_back"};
/// Odd ones are symmetric.
inline constexpr std::string_view kQSchemeNames[] = {
    "affine", "symmetric", "per_tensor_affine", "per_tensor_symmetric"};
inline constexpr std::string_view kBiasMethodNames[] = {"mean", "max_min"};
inline constexpr std::string_view kCalibratorNames[] = {
    "max",
    "min_max",
    "moving_average",
    "percentile",
    "entropy",
    "mse",
    "mse_search",
    "histogram"};

template <typename Enum, size_t N>
std::string_view name_of(Enum value, const std::string_view (&names)[N]) {
  return names[static_cast<size_t>(value)];
}

/// Fails, saying why, for a value out of range or parts that do not combine.
void validate(const Config& cfg);

inline ScaleFormat scale_format(const Config& cfg) {
  return cfg.blocks ? cfg.blocks->scale_format : ScaleFormat::kFloat32;
}

inline bool has_dynamic_blocks(const Config& cfg) {
  return cfg.blocks && cfg.blocks->dynamic;
}

/// Whether each group's scale comes from the input at hand.
inline bool has_dynamic_scales(const Config& cfg) {
  return cfg.dynamic || has_dynamic_blocks(cfg);
}

inline bool has_signed_scales(const Config& cfg) {
  return cfg.blocks && cfg.blocks->signed_scale;
}

inline bool keeps_tokens(const Config& cfg) {
  return cfg.keep_first > 0 || cfg.keep_last > 0;
}

/// Whether it changes its input even where it rounds nothing.
inline bool leaves_rotated(const Config& cfg) {
  return cfg.rotate && !cfg.rotate->rotate_back;
}

inline std::optional<double> constant_amax(const Config& cfg) {
  return cfg.use_constant_amax ? kE4M3Max : cfg.constant_amax;
}

inline bool has_fixed_range(const Config& cfg) {
  return constant_amax(cfg) || (cfg.qscheme && cfg.qscheme->scale);
}

/// An int32 bias takes its scale from the layer's input and weight.
inline bool has_derived_scale(const Config& cfg) {
  return cfg.format == Format::kInteger && cfg.num_bits == 32;
}

/// NVFP4 calibrates its tensor scale although its blocks are dynamic.
inline bool calibrates_range(const Config& cfg) {
  return !cfg.dynamic && !has_fixed_range(cfg) && !has_derived_scale(cfg) &&
         (!has_dynamic_blocks(cfg) || scale_format(cfg) == ScaleFormat::kE4M3);
}

inline bool calibrates_bias(const Config& cfg) {
  return cfg.bias && !cfg.bias->dynamic;
}

inline bool needs_calibration(const Config& cfg) {
  return calibrates_range(cfg) || calibrates_bias(cfg);
}

inline bool uses_histogram(const Config& cfg) {
  using enum Calibrator::Method;
  const auto method = cfg.calibrator.method;
  return method == kPercentile || method == kEntropy || method == kMse;
}

/// Whether calibration follows both extremes, not only the magnitude.
inline bool observes_min_max(const Config& cfg) {
  using enum Calibrator::Method;
  const auto method = cfg.calibrator.method;
  return cfg.qscheme || method == kMinMax || method == kMovingAverage;
}

/// The width of one rounded value, without its scale.
int64_t code_bits(const Config& cfg);

/// Whether some block is smaller than its axis.
bool has_partial_blocks(const Config& cfg);

struct IntegerRange {
  int64_t lo;
  int64_t hi;
};

IntegerRange integer_range(const Config& cfg);

/// The zero point that torch.ao gives a symmetric scheme.
int64_t symmetric_zero_point(const Config& cfg);

/// The number of candidates of an MSE search.
int64_t search_steps(const Calibrator& calibrator);

} // namespace attnquant::detail
