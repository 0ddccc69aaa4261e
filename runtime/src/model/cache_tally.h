// What the caches of one quantizer hold, and how their codes were read.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace attnquant::detail {

struct CacheTally {
  /// One call may read the codes of two quantizers. Only the first counts it
  /// for the whole model.
  struct Calls {
    void add(bool is_first) {
      ++all;
      first += is_first;
    }

    int64_t all = 0;
    int64_t first = 0;
    /// For packed tensors: the step of the latest call, and how strong the
    /// signs are that it comes at every step.
    int64_t step = 0;
    int64_t recurrence = 0;
  };

  std::atomic<int64_t> bytes = 0;
  std::atomic<int64_t> float_bytes = 0;
  /// How often the quantizer has given a packed tensor.
  std::atomic<int64_t> steps = 0;
  /// Guards the calls.
  std::mutex mutex;
  Calls fused;
  /// By operation.
  std::map<std::string, Calls> decoded;
};

} // namespace attnquant::detail
