// A device for machines without a GPU. It refuses to mix with the CPU, as CUDA
// does, and counts what would make a GPU wait. It computes with the CPU's
// kernels, so it says nothing about a GPU's bits or speed.
#pragma once

#include <c10/core/Device.h>

#include <functional>

namespace attnquant::test {

inline const c10::Device kStandIn(c10::kPrivateUse1, 0);

struct Traffic {
  int64_t copies_from_host = 0;
  /// Copies to the host, and operators whose result the host must know.
  int64_t syncs = 0;
  /// The most bytes in use on the device, above those at the start.
  int64_t peak_bytes = 0;
};

Traffic traffic_of(const std::function<void()>& action);

} // namespace attnquant::test
