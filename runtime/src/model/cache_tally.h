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

  void add_bytes(int64_t more);
  void add_float_bytes(int64_t more);
  /// These two need the mutex.
  void add_fused(bool is_first);
  Calls& add_decoded(const std::string& operation, bool is_first);

  std::atomic<int64_t> bytes = 0;
  std::atomic<int64_t> float_bytes = 0;
  std::atomic<bool> has_held = false;
  /// How often the quantizer has given a packed tensor.
  std::atomic<int64_t> steps = 0;
  /// Guards the calls.
  std::mutex mutex;
  Calls fused;
  /// By operation.
  std::map<std::string, Calls> decoded;
};

/// Of all the caches of the process, for the summary at exit.
struct CacheTotals {
  /// Only here is the peak of the floats taken. A moment later, `cat` and a
  /// repeat of heads count the same tokens twice, which would flatter the
  /// codes.
  static void note_new_tokens();

  std::atomic<int64_t> bytes = 0;
  std::atomic<int64_t> float_bytes = 0;
  /// The quantizers whose tokens have been counted.
  std::atomic<int64_t> holders = 0;
  std::atomic<int64_t> peak_bytes = 0;
  std::atomic<int64_t> peak_float_bytes = 0;
  std::atomic<int64_t> fused_calls = 0;
  std::atomic<int64_t> decoded_calls = 0;
};

/// Null, or set before `main` and never destroyed.
inline CacheTotals* process_totals = nullptr;

} // namespace attnquant::detail
