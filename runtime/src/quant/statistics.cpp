#include "quant/statistics.h"

#include "backend/aten/arithmetic.h"

namespace attnquant::detail {
namespace {

bool uses_amax(const Config& cfg) {
  return !cfg.qscheme && (Scheme(cfg).calibrates_range || cfg.constant_amax);
}

bool uses_min_max(const Config& cfg) {
  const Scheme scheme(cfg);
  return scheme.calibrates_range && scheme.observes_min_max;
}

bool uses_scale(const Config& cfg) {
  return cfg.qscheme && !Scheme(cfg).has_dynamic_scales;
}

bool uses_bias(const Config& cfg) {
  return Scheme(cfg).calibrates_bias;
}

bool uses_balance(const Config& cfg) {
  return cfg.balance;
}

constexpr StatisticKey kKeys[] = {
    {kAmaxKey, &Statistics::amax, uses_amax},
    {"min_val", &Statistics::min_val, uses_min_max},
    {"max_val", &Statistics::max_val, uses_min_max},
    {"scale", &Statistics::scale, uses_scale},
    {"zero_point", &Statistics::zero_point, uses_scale},
    {"_bias_value", &Statistics::bias, uses_bias},
    {"_balance", &Statistics::balance, uses_balance},
};

} // namespace

c10::ArrayRef<StatisticKey> statistic_keys() {
  return kKeys;
}

void derive_range(const Grid& grid, Statistics& s) {
  if (grid.rounding != Rounding::kAffine) {
    s.amax = s.min_val.abs().maximum(s.max_val.abs());
    return;
  }
  const Scales scales = scales_for_extremes(grid, s.min_val, s.max_val);
  s.scale = scales.stored;
  s.zero_point = scales.zero_point;
}

} // namespace attnquant::detail
