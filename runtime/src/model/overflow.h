// Calibration data that lies outside what its format can hold.
#pragma once

#include <attnquant/config.h>

#include "quant/observer.h"

#include <optional>
#include <string>

namespace attnquant::detail {

class Overflow {
 public:
  /// Whether the format has ends that no calibration moves.
  static bool can_happen(const Config& cfg);

  /// The batch is not rotated yet. This does not wait for a device.
  void add(const Config& cfg, const Batch& batch);
  /// What is wrong, if anything is.
  std::optional<std::string> fault(const Config& cfg) const;

 private:
  at::Tensor largest_;
};

/// One warning for one or more faults, each after its quantizer's name.
std::string describe_overflows(const std::vector<std::string>& faults);

} // namespace attnquant::detail
