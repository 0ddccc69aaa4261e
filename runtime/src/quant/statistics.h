// What calibration finds. No tensor here is ever changed in place, so copies
// and threads may share them.
#pragma once

#include "base/libtorch.h"
#include "scheme/scheme.h"

namespace attnquant::detail {

/// Float32 tables, each undefined where the configuration has no use for it.
struct Statistics {
  at::Tensor amax = {};
  at::Tensor min_val = {};
  at::Tensor max_val = {};
  at::Tensor scale = {};
  at::Tensor zero_point = {};
  at::Tensor bias = {};
  /// It has the shape of the bias.
  at::Tensor balance = {};
};

inline constexpr const char* kAmaxKey = "_amax";

struct StatisticKey {
  const char* name;
  at::Tensor Statistics::* member;
  bool (*is_used)(const Config&);
};

/// Each member of Statistics, under ModelOpt's or torch.ao's name if it has
/// one.
c10::ArrayRef<StatisticKey> statistic_keys();

/// Sets amax, or scale and zero point, from min_val and max_val.
void derive_range(const Grid& grid, Statistics& statistics);

} // namespace attnquant::detail
