// What a call needs besides its input. No tensor here is ever changed in place,
// so copies and threads may share them.
#pragma once

#include <attnquant/config.h>

#include "kernels/kernels.h"
#include "libtorch.h"

namespace attnquant::detail {

/// Float32 tables, each undefined where the configuration has no use for it.
struct Statistics {
  at::Tensor amax;
  at::Tensor min_val;
  at::Tensor max_val;
  at::Tensor scale;
  at::Tensor zero_point;
  at::Tensor bias;
};

struct StatisticKey {
  const char* name;
  at::Tensor Statistics::* member;
  bool (*is_used)(const Config&);
};

/// Each member of Statistics, under ModelOpt's or torch.ao's name.
c10::ArrayRef<StatisticKey> statistic_keys();

/// Tables for kernels::Rounding.
struct Scales {
  at::Tensor to_grid;
  at::Tensor from_grid;
  at::Tensor zero_point;
};

struct Parameters {
  Parameters() = default;
  /// Fills in what `cfg` fixes, and derives the scales.
  Parameters(const Config& cfg, Statistics statistics);

  /// The largest magnitude in range, also for torch.ao's schemes.
  at::Tensor amax() const;

  kernels::Grid grid;
  Statistics statistics;
  /// Undefined where they come from each input.
  Scales scales;
};

kernels::Grid grid_of(const Config& cfg);

/// Sets amax, or scale and zero point, from min_val and max_val.
void derive_range(const Config& cfg, Statistics& statistics);

Parameters move_to(Parameters parameters, c10::Device device);

} // namespace attnquant::detail
