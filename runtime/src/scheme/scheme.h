// What follows from a Config.
#pragma once

#include "scheme/grid.h"

#include <optional>

namespace attnquant::detail {

struct Scheme {
  /// `cfg.num_bits` must be valid.
  explicit Scheme(const Config& cfg);

  Grid grid;

  // The storage layout, which both a cache and the count of bits follow.
  int code_bits;
  int scale_bits;
  /// 0 where the zero point is a constant, or there is none.
  int zero_point_bits;

  bool has_dynamic_blocks;
  /// Whether each group's scale comes from the input at hand.
  bool has_dynamic_scales;
  std::optional<double> constant_amax;
  bool has_fixed_range;
  /// An int32 bias takes its scale from the layer's input and weight.
  bool has_derived_scale;

  /// NVFP4 calibrates its tensor scale although its blocks are dynamic.
  bool calibrates_range;
  bool calibrates_bias;
  bool needs_calibration;
  bool uses_histogram;
  /// Whether calibration follows both extremes, not only the magnitude.
  bool observes_min_max;

  bool keeps_tokens;
  /// The width of their codes. 0 if they are floats, or there are none.
  int exact_bits;
  bool rotates_back;
  /// Whether it changes its input even where it rounds nothing.
  bool leaves_rotated;
};

/// `Scheme::has_fixed_range`, for each call of a quantizer, where compiling a
/// whole scheme would show.
inline bool fixes_range(const Config& cfg) {
  return cfg.use_constant_amax || cfg.constant_amax ||
         (cfg.qscheme && cfg.qscheme->scale);
}

/// Fails, saying why, for a value out of range or parts that do not combine.
void validate(const Config& cfg);

/// The number of candidates of an MSE search.
int64_t search_steps(const Calibrator& calibrator);

} // namespace attnquant::detail
