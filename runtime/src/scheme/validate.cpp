// Which configurations are refused, and why.
#include "base/error.h"
#include "scheme/scheme.h"

#include <algorithm>
#include <bit>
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

void validate_levels(const Config& cfg) {
  const NumberFormat& format = describe(cfg.format);
  if (const int64_t most = 1 + std::ssize(format.levels);
      cfg.num_bits < 2 || cfg.num_bits > most) {
    fail(
        "{} levels need a num_bits from 2 to {}, not {}",
        format.name,
        most,
        cfg.num_bits);
  }
  if (cfg.is_unsigned || cfg.narrow_range || cfg.qscheme || !cfg.blocks ||
      !(cfg.dynamic || cfg.blocks->dynamic) || cfg.blocks->signed_scale ||
      describe(cfg.blocks->scale_format).bytes < 2) {
    fail(
        "{} levels need block_sizes with 'type: dynamic', and combine with no "
        "unsigned, narrow_range, qscheme or signed_scale, and no scale_bits "
        "but e5m10",
        format.name);
  }
}

void validate_format(const Config& cfg) {
  if (!describe(cfg.format).levels.empty()) {
    validate_levels(cfg);
  } else if (cfg.format != Format::kInteger) {
    require(
        !cfg.is_unsigned && !cfg.narrow_range && !cfg.qscheme,
        "unsigned, narrow_range and qscheme need an integer num_bits");
  } else if (cfg.num_bits == 32) {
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
      !cfg.blocks || cfg.blocks->scale_format != ScaleFormat::kE4M3 ||
          cfg.format == Format::kE2M1,
      "scale_bits e4m3 is NVFP4, and needs num_bits e2m1");
}

void validate_granularity(const Config& cfg, const Scheme& scheme) {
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
    require(scheme.has_dynamic_scales, "signed_scale needs 'type: dynamic'");
    require(
        cfg.format == Format::kInteger && !cfg.is_unsigned &&
            !cfg.narrow_range && !cfg.qscheme &&
            scheme.grid.scale_format != ScaleFormat::kE8M0,
        "signed_scale needs an integer num_bits, without unsigned, "
        "narrow_range, qscheme or scale_bits e8m0");
  }
}

void validate_exact_tokens(const Config& cfg, const Scheme& scheme) {
  for (const int64_t count : {cfg.keep_first, cfg.keep_last}) {
    if (count < 0 || count > kMaxExactTokens) {
      fail(
          "keep_first and keep_last must be from 0 to {}, not {}",
          kMaxExactTokens,
          count);
    }
  }
  require(
      !scheme.keeps_tokens || !cfg.blocks || scheme.has_dynamic_scales,
      "with keep_first or keep_last, block_sizes needs 'type: dynamic'");
  if (cfg.keep_bits && (*cfg.keep_bits < 4 || *cfg.keep_bits > 8)) {
    fail("keep_bits must be from 4 to 8, or absent, not {}", *cfg.keep_bits);
  }
  require(
      scheme.exact_bits == 0 ||
          (scheme.has_dynamic_scales && !(cfg.bias && cfg.bias->dynamic)),
      "keep_bits needs dynamic scales, and no dynamic bias");
}

void validate_balance(const Config& cfg, const Scheme& scheme) {
  const Bias usual;
  require(
      scheme.rotates_back && cfg.bias && !cfg.bias->dynamic &&
          cfg.bias->method == usual.method &&
          std::ranges::is_permutation(cfg.bias->axes, usual.axes),
      "balance needs 'rotate: {enable: true, mode: rotate_back}' and 'bias: "
      "{-2: null, -4: null}'");
  require(
      scheme.has_dynamic_scales && !scheme.grid.has_two_levels(),
      "balance needs dynamic scales, other than NVFP4's");
}

void validate_constant(const Config& cfg, const Scheme& scheme) {
  require(
      !cfg.use_constant_amax || !cfg.constant_amax,
      "give use_constant_amax or constant_amax, not both");
  require(
      !cfg.constant_amax || is_positive_float(*cfg.constant_amax),
      "constant_amax must be positive and fit in float32");
  if (scheme.has_fixed_range) {
    require(!cfg.dynamic, "a constant range cannot be of type dynamic");
    require(
        !cfg.blocks || (cfg.blocks->dynamic &&
                        scheme.grid.scale_format == ScaleFormat::kE4M3),
        "a constant range combines with no block_sizes but NVFP4's");
  }
}

void validate_qscheme(const QScheme& qscheme, const Scheme& scheme) {
  require(
      !scheme.constant_amax, "with qscheme, give scale in place of an amax");
  require(
      scheme.grid.scale_format == ScaleFormat::kFloat32 ||
          scheme.grid.scale_format == ScaleFormat::kFloat16,
      "qscheme combines with no scale_bits but e5m10");
  require(
      qscheme.quant_min.has_value() == qscheme.quant_max.has_value(),
      "give both quant_min and quant_max, or neither");
  const int64_t lo =
      qscheme.quant_min.value_or(static_cast<int64_t>(scheme.grid.lo));
  const int64_t hi =
      qscheme.quant_max.value_or(static_cast<int64_t>(scheme.grid.hi));
  const int64_t levels = int64_t{1} << scheme.code_bits;
  require(lo < hi, "quant_min must be below quant_max");
  if (lo < 0 ? lo < -levels / 2 || hi >= levels / 2 : hi >= levels) {
    fail(
        "{} to {} does not fit in {} bits; set num_bits",
        lo,
        hi,
        scheme.code_bits);
  }
  require(is_positive_float(qscheme.eps), "eps must be positive");
  if (qscheme.scale) {
    require(is_positive_float(*qscheme.scale), "scale must be positive");
    require(
        lo <= qscheme.zero_point && qscheme.zero_point <= hi,
        "zero_point must lie between quant_min and quant_max");
  } else {
    require(qscheme.zero_point == 0, "zero_point needs a fixed scale");
  }
}

void validate_calibrator(const Config& cfg, const Scheme& scheme) {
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
      !cfg.qscheme || (!scheme.uses_histogram && c.method != kMseSearch),
      "qscheme needs the calibrator min_max or moving_average");
  if (scheme.uses_histogram && scheme.calibrates_range) {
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
  const Scheme scheme(cfg);
  validate_granularity(cfg, scheme);
  validate_constant(cfg, scheme);
  validate_calibrator(cfg, scheme);
  validate_exact_tokens(cfg, scheme);
  if (cfg.balance) {
    validate_balance(cfg, scheme);
  }
  if (cfg.qscheme) {
    validate_qscheme(*cfg.qscheme, scheme);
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

} // namespace attnquant::detail
