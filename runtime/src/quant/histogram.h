// Counts of magnitudes, and the three ways to choose a range from them.
#pragma once

#include <attnquant/config.h>

#include "base/libtorch.h"

#include <vector>

namespace attnquant::detail {

class Histogram {
 public:
  /// `magnitudes` is float32, finite and not empty.
  void add(const at::Tensor& magnitudes);

  /// By the method of `cfg.calibrator`. It does not use ATen.
  float amax(const Config& cfg) const;

 private:
  void extend_to(float largest);
  float percentile(double share) const;
  float least_divergence(int64_t levels, int64_t stride) const;
  float least_error(const Config& cfg) const;
  float edge(size_t index) const;

  std::vector<double> counts_;
  std::vector<float> edges_;
  /// Values seen before any was large enough to give the bins a width.
  double early_zeros_ = 0;
};

} // namespace attnquant::detail
