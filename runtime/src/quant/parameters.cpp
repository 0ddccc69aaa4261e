#include "quant/parameters.h"

#include "quant/reference.h"
#include "recipe/config_traits.h"

namespace attnquant::detail {
namespace {

at::Tensor constant(double value) {
  return at::scalar_tensor(value, at::kFloat);
}

bool uses_amax(const Config& cfg) {
  return !cfg.qscheme && (calibrates_range(cfg) || cfg.constant_amax);
}

bool uses_min_max(const Config& cfg) {
  return calibrates_range(cfg) && observes_min_max(cfg);
}

bool uses_scale(const Config& cfg) {
  return cfg.qscheme && !has_dynamic_scales(cfg);
}

constexpr StatisticKey kKeys[] = {
    {"_amax", &Statistics::amax, uses_amax},
    {"min_val", &Statistics::min_val, uses_min_max},
    {"max_val", &Statistics::max_val, uses_min_max},
    {"scale", &Statistics::scale, uses_scale},
    {"zero_point", &Statistics::zero_point, uses_scale},
    {"_bias_value", &Statistics::bias, calibrates_bias},
};

struct FloatFormat {
  float max;
  int mantissa_bits;
  float min_normal;
};

// In the order of Format, from kE4M3.
constexpr FloatFormat kFloatFormats[] = {
    {kE4M3Max, 3, 0x1p-6f},
    {57344, 2, 0x1p-14f},
    {28, 2, 0x1p-2f},
    {7.5f, 3, 1},
    {6, 1, 1},
};

} // namespace

c10::ArrayRef<StatisticKey> statistic_keys() {
  return kKeys;
}

kernels::Grid grid_of(const Config& cfg) {
  using enum kernels::Rounding;
  if (cfg.format == Format::kInteger) {
    const auto [lo, hi] = integer_range(cfg);
    kernels::Grid grid{
        .scale_format = scale_format(cfg),
        .lo = static_cast<float>(lo),
        .hi = static_cast<float>(hi),
        .signed_scale = has_signed_scales(cfg)};
    grid.rounding = cfg.qscheme             ? kAffine
                    : has_plain_steps(grid) ? kSteps
                                            : kInteger;
    return grid;
  }
  const FloatFormat& format = kFloatFormats[static_cast<int>(cfg.format) - 1];
  const bool divides =
      cfg.format == Format::kE2M1 && scale_format(cfg) != ScaleFormat::kFloat32;
  return {
      divides ? kFloatByDivision : kFloat,
      scale_format(cfg),
      -format.max,
      format.max,
      format.mantissa_bits,
      format.min_normal};
}

Parameters::Parameters(const Config& cfg, Statistics known)
    : grid(grid_of(cfg)), statistics(std::move(known)) {
  if (has_fixed_range(cfg) && !statistics.amax.defined() &&
      !statistics.scale.defined()) {
    if (cfg.qscheme) {
      statistics.scale = constant(*cfg.qscheme->scale);
      statistics.zero_point = constant(cfg.qscheme->zero_point);
    } else {
      statistics.amax = constant(*constant_amax(cfg));
    }
  }
  if (has_dynamic_scales(cfg) || has_derived_scale(cfg)) {
    return;
  }
  scales = cfg.qscheme ? reference::affine_scales(statistics)
                       : reference::make_scales(
                             grid, statistics.amax, /*tensor_amax=*/{});
}

void derive_range(const Config& cfg, Statistics& s) {
  const at::Tensor low = s.min_val.clamp_max(0);
  const at::Tensor high = s.max_val.clamp_min(0);
  const at::Tensor amax = at::maximum(low.abs(), high.abs());
  if (!cfg.qscheme) {
    s.amax = amax;
    return;
  }
  const auto [lo, hi] = integer_range(cfg);
  const double steps = static_cast<double>(hi - lo);
  s.scale = cfg.qscheme->symmetric ? reference::divide(amax, steps / 2)
                                   : reference::divide(high - low, steps);
  s.scale = s.scale.clamp_min(cfg.qscheme->eps);
  if (scale_format(cfg) == ScaleFormat::kFloat16) {
    s.scale = reference::round_to_float16(s.scale.clamp_min(0x1p-24));
  }
  if (cfg.qscheme->symmetric) {
    s.zero_point = at::full_like(amax, symmetric_zero_point(cfg));
  } else {
    s.zero_point = (lo - (low / s.scale).round()).clamp(lo, hi);
  }
}

Parameters move_to(Parameters parameters, c10::Device device) {
  const auto move = [&](at::Tensor& table) {
    if (table.defined()) {
      table = table.to(device);
    }
  };
  for (const StatisticKey& key : kKeys) {
    move(parameters.statistics.*key.member);
  }
  move(parameters.scales.to_grid);
  move(parameters.scales.from_grid);
  move(parameters.scales.zero_point);
  return parameters;
}

at::Tensor Parameters::amax() const {
  const Statistics& s = statistics;
  if (s.max_val.defined()) {
    return s.min_val.abs().maximum(s.max_val.abs());
  }
  if (s.scale.defined()) {
    return (grid.hi - s.zero_point).maximum(s.zero_point - grid.lo) * s.scale;
  }
  return s.amax;
}

} // namespace attnquant::detail
