#include "recipe/config_traits.h"

#include "error.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace attnquant::detail {
namespace {

constexpr int64_t kMaxAxis = 16;
constexpr int64_t kMaxSearchSteps = 1000;
constexpr int64_t kMaxExactTokens = 1'000'000;

void require(bool condition, const char* message) {
  if (!condition) {
    throw_error(message);
  }
}

bool is_positive_float(double value) {
  return value >= std::numeric_limits<float>::min() &&
         value <= std::numeric_limits<float>::max();
}

void validate_axis(int64_t axis) {
  if (axis < -kMaxAxis || axis >= kMaxAxis) {
    fail("axis {} is out of range", axis);
  }
}

void validate_format(const Config& cfg) {
  if (cfg.format != Format::kInteger) {
    require(
        !cfg.is_unsigned && !cfg.narrow_range && !cfg.qscheme,
        "unsigned, narrow_range and qscheme need an integer num_bits");
  } else if (has_derived_scale(cfg)) {
    require(
        cfg == Config{.num_bits = 32},
        "num_bits 32 is a bias at the product of the input and weight scales, "
        "and takes no other setting");
  } else if (cfg.num_bits < 2 || cfg.num_bits > 16) {
    fail(
        "num_bits must be from 2 to 16, or 32 for a layer's bias, but is {}",
        cfg.num_bits);
  }
  require(
      scale_format(cfg) != ScaleFormat::kE4M3 || cfg.format == Format::kE2M1,
      "scale_bits e4m3 is NVFP4, and needs num_bits e2m1");
}

void validate_granularity(const Config& cfg) {
  std::ranges::for_each(cfg.axis, validate_axis);
  if (!cfg.blocks) {
    return;
  }
  require(cfg.axis.empty(), "give axis or block_sizes, not both");
  require(
      !cfg.blocks->sizes.empty(),
      "block_sizes needs an axis and its size, such as {-1: 32}");
  for (const auto& [axis, size] : cfg.blocks->sizes) {
    validate_axis(axis);
    require(size >= 0, "a block size must be positive, or null for all");
  }
  if (cfg.blocks->signed_scale) {
    require(has_dynamic_scales(cfg), "signed_scale needs 'type: dynamic'");
    require(
        cfg.format == Format::kInteger && !cfg.is_unsigned &&
            !cfg.narrow_range && !cfg.qscheme &&
            scale_format(cfg) != ScaleFormat::kE8M0,
        "signed_scale needs an integer num_bits, without unsigned, "
        "narrow_range, qscheme or scale_bits e8m0");
  }
}

void validate_exact_tokens(const Config& cfg) {
  for (const int64_t count : {cfg.keep_first, cfg.keep_last}) {
    if (count < 0 || count > kMaxExactTokens) {
      fail(
          "keep_first and keep_last must be from 0 to {}, not {}",
          kMaxExactTokens,
          count);
    }
  }
  require(
      !keeps_tokens(cfg) || !cfg.blocks || has_dynamic_scales(cfg),
      "with keep_first or keep_last, block_sizes needs 'type: dynamic'");
}

void validate_constant(const Config& cfg) {
  require(
      !cfg.use_constant_amax || !cfg.constant_amax,
      "give use_constant_amax or constant_amax, not both");
  require(
      !cfg.constant_amax || is_positive_float(*cfg.constant_amax),
      "constant_amax must be positive and fit in float32");
  if (has_fixed_range(cfg)) {
    require(!cfg.dynamic, "a constant range cannot be of type dynamic");
    require(
        !cfg.blocks ||
            (cfg.blocks->dynamic && scale_format(cfg) == ScaleFormat::kE4M3),
        "a constant range combines with no block_sizes but NVFP4's");
  }
}

void validate_qscheme(const Config& cfg) {
  const QScheme& scheme = *cfg.qscheme;
  require(!constant_amax(cfg), "with qscheme, give scale in place of an amax");
  require(
      scale_format(cfg) == ScaleFormat::kFloat32 ||
          scale_format(cfg) == ScaleFormat::kFloat16,
      "qscheme combines with no scale_bits but e5m10");
  require(
      scheme.quant_min.has_value() == scheme.quant_max.has_value(),
      "give both quant_min and quant_max, or neither");
  const auto [lo, hi] = integer_range(cfg);
  const int64_t levels = int64_t{1} << cfg.num_bits;
  require(lo < hi, "quant_min must be below quant_max");
  if (lo < 0 ? lo < -levels / 2 || hi >= levels / 2 : hi >= levels) {
    fail(
        "{} to {} does not fit in {} bits; set num_bits", lo, hi, cfg.num_bits);
  }
  require(is_positive_float(scheme.eps), "eps must be positive");
  if (scheme.scale) {
    require(is_positive_float(*scheme.scale), "scale must be positive");
    require(
        lo <= scheme.zero_point && scheme.zero_point <= hi,
        "zero_point must lie between quant_min and quant_max");
  } else {
    require(scheme.zero_point == 0, "zero_point needs a fixed scale");
  }
}

void validate_calibrator(const Config& cfg) {
  using enum Calibrator::Method;
  const Calibrator& c = cfg.calibrator;
  require(
      c.averaging_constant > 0 && c.averaging_constant <= 1,
      "averaging_constant must be above 0 and at most 1");
  require(
      c.percentile > 0 && c.percentile <= 100,
      "percentile must be above 0 and at most 100");
  require(c.stride >= 1 && c.stride <= 1024, "stride must be from 1 to 1024");
  require(
      is_positive_float(c.start_multiplier) &&
          is_positive_float(c.stop_multiplier) &&
          is_positive_float(c.step_size) &&
          c.start_multiplier <= c.stop_multiplier &&
          (c.stop_multiplier - c.start_multiplier) / c.step_size <=
              kMaxSearchSteps - 1,
      "an MSE search needs 0 < start_multiplier <= stop_multiplier, and a "
      "step_size that gives at most 1000 candidates");
  require(
      !cfg.qscheme || (!uses_histogram(cfg) && c.method != kMseSearch),
      "qscheme needs the calibrator min_max or moving_average");
  if (uses_histogram(cfg) && calibrates_range(cfg)) {
    require(
        cfg.axis.empty() &&
            (!cfg.blocks || (cfg.blocks->dynamic && c.method == kPercentile)),
        "histogram calibrators are per tensor; mse_search takes any "
        "granularity");
    require(
        c.method != kEntropy || cfg.format == Format::kInteger,
        "the entropy calibrator needs an integer num_bits");
  }
}

} // namespace

void validate(const Config& cfg) {
  validate_format(cfg);
  validate_granularity(cfg);
  validate_constant(cfg);
  validate_calibrator(cfg);
  validate_exact_tokens(cfg);
  if (cfg.qscheme) {
    validate_qscheme(cfg);
  }
  if (cfg.bias) {
    require(
        !cfg.bias->axes.empty(),
        "bias needs the axes to reduce, such as {-2: null, -4: null}");
    std::ranges::for_each(cfg.bias->axes, validate_axis);
  }
  if (cfg.rotate && cfg.rotate->block_size) {
    const int64_t size = *cfg.rotate->block_size;
    require(
        size > 0 && std::has_single_bit(static_cast<uint64_t>(size)),
        "the block_size of a rotation must be a power of two");
  }
}

int64_t code_bits(const Config& cfg) {
  // In the order of Format, from kE4M3.
  constexpr int64_t kFloatFormatBits[] = {8, 8, 6, 6, 4};
  return cfg.format == Format::kInteger
             ? cfg.num_bits
             : kFloatFormatBits[static_cast<int>(cfg.format) - 1];
}

bool has_partial_blocks(const Config& cfg) {
  return cfg.blocks && std::ranges::any_of(cfg.blocks->sizes, [](auto entry) {
           return entry.second != kWholeAxis;
         });
}

IntegerRange integer_range(const Config& cfg) {
  if (cfg.qscheme && cfg.qscheme->quant_min) {
    return {*cfg.qscheme->quant_min, *cfg.qscheme->quant_max};
  }
  const int64_t hi = (int64_t{1} << (cfg.num_bits - 1 + cfg.is_unsigned)) - 1;
  if (cfg.is_unsigned) {
    return {0, hi};
  }
  const bool narrow =
      cfg.narrow_range || scale_format(cfg) == ScaleFormat::kE8M0;
  return {narrow ? -hi : -hi - 1, hi};
}

int64_t symmetric_zero_point(const Config& cfg) {
  const auto [lo, hi] = integer_range(cfg);
  if (lo < 0) {
    return 0;
  }
  // torch.ao rounds the middle down only for a uint8 with an explicit range.
  const bool round_down = cfg.qscheme->quant_min && cfg.num_bits <= 8;
  return (lo + hi + (round_down ? 0 : 1)) / 2;
}

int64_t search_steps(const Calibrator& c) {
  return 1 + static_cast<int64_t>(std::ceil(
                 (c.stop_multiplier - c.start_multiplier) / c.step_size));
}

} // namespace attnquant::detail
