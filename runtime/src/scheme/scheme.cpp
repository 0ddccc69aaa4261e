#include "scheme/scheme.h"

#include <cmath>

namespace attnquant::detail {
namespace {

void set_integer_range(const Config& cfg, Grid& grid) {
  int64_t hi = (int64_t{1} << (cfg.num_bits - 1 + cfg.is_unsigned)) - 1;
  const bool is_narrow =
      cfg.narrow_range || grid.scale_format == ScaleFormat::kE8M0;
  int64_t lo = cfg.is_unsigned ? 0 : is_narrow ? -hi : -hi - 1;
  if (cfg.qscheme) {
    lo = cfg.qscheme->quant_min.value_or(lo);
    hi = cfg.qscheme->quant_max.value_or(hi);
    // torch.ao rounds the middle down only for a uint8 with an explicit range.
    const bool rounds_down = cfg.qscheme->quant_min && cfg.num_bits <= 8;
    const int64_t middle = lo < 0        ? 0
                           : rounds_down ? std::midpoint(lo, hi)
                                         : std::midpoint(hi, lo);
    grid.middle = static_cast<float>(middle);
    grid.symmetric = cfg.qscheme->symmetric;
    grid.eps = static_cast<float>(cfg.qscheme->eps);
  }
  grid.lo = static_cast<float>(lo);
  grid.hi = static_cast<float>(hi);
}

Grid grid_of(const Config& cfg) {
  using enum Rounding;
  Grid grid = Grid::of(describe(cfg.format));
  if (cfg.blocks) {
    grid.scale_format = cfg.blocks->scale_format;
    grid.signed_scale = cfg.blocks->signed_scale;
  }
  if (!grid.format.levels.empty()) {
    grid.rounding = kLevels;
    grid.levels = &grid.format.levels[cfg.num_bits - 2];
    grid.hi = grid.levels->points[grid.levels->count - 1];
    grid.lo = -grid.hi;
  } else if (!grid.format.is_float()) {
    set_integer_range(cfg, grid);
    grid.rounding = cfg.qscheme              ? kAffine
                    : grid.has_plain_steps() ? kSteps
                                             : kInteger;
  } else if (
      cfg.format == Format::kE2M1 &&
      grid.scale_format != ScaleFormat::kFloat32) {
    grid.rounding = kFloatByDivision;
  }
  return grid;
}

} // namespace

Scheme::Scheme(const Config& cfg) : grid(grid_of(cfg)) {
  code_bits = grid.format.is_float() ? grid.format.bits()
                                     : static_cast<int>(cfg.num_bits);
  scale_bits = 8 * describe(grid.scale_format).bytes;
  zero_point_bits = cfg.qscheme && !grid.symmetric ? code_bits : 0;

  has_dynamic_blocks = cfg.blocks && cfg.blocks->dynamic;
  has_dynamic_scales = cfg.dynamic || has_dynamic_blocks;
  constant_amax = cfg.use_constant_amax ? kE4M3.max : cfg.constant_amax;
  has_fixed_range = fixes_range(cfg);
  has_derived_scale = code_bits == 32;

  using enum Calibrator::Method;
  const Calibrator::Method method = cfg.calibrator.method;
  calibrates_range = !cfg.dynamic && !has_fixed_range && !has_derived_scale &&
                     (!has_dynamic_blocks || grid.has_two_levels());
  calibrates_bias = cfg.bias && !cfg.bias->dynamic;
  needs_calibration = calibrates_range || calibrates_bias;
  uses_histogram =
      method == kPercentile || method == kEntropy || method == kMse;
  observes_min_max =
      cfg.qscheme || method == kMinMax || method == kMovingAverage;

  keeps_tokens = cfg.keep_first > 0 || cfg.keep_last > 0;
  exact_bits = keeps_tokens ? static_cast<int>(cfg.keep_bits.value_or(0)) : 0;
  rotates_back = cfg.rotate && cfg.rotate->rotate_back;
  leaves_rotated = cfg.rotate && !rotates_back;
}

int64_t search_steps(const Calibrator& c) {
  return 1 + static_cast<int64_t>(std::ceil(
                 (c.stop_multiplier - c.start_multiplier) / c.step_size));
}

} // namespace attnquant::detail
