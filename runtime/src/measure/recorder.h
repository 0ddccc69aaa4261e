// The probe that `compare` attaches.
#pragma once

#include "measure/tally.h"
#include "model/cache_watch.h"

#include <mutex>
#include <thread>

namespace attnquant::detail {

/// What one call of `run` did, besides rounding.
struct RunTrace {
  /// Whether the two runs surely differed before anything was rounded.
  bool started_unlike(const RunTrace& other) const;
  /// Whether this run went on in the cache of an earlier one of equal length.
  bool went_on_from(const RunTrace& earlier) const {
    return earlier.cached_tokens > 0 &&
           cached_tokens >= 2 * earlier.cached_tokens;
  }
  /// A flag for each row of `output`. Undefined unless the run had just one
  /// mask for all quantizers, and that fits.
  at::Tensor real_rows(const at::Tensor& output) const;

  /// Some values of the first input to a quantizer that is on when quantized.
  at::Tensor first_input;
  /// The most that a KvCache held.
  int64_t cached_tokens = 0;
  bool used_threads = false;
  at::Tensor mask;
  bool changed_masks = false;
};

class Recorder final : public Probe {
 public:
  /// `states` are those of the quantized model, and outlive this.
  explicit Recorder(const std::vector<State>& states);

  void start_run(bool is_tallied);
  void note(const ProbedCall& call) override;

  const RunTrace& trace() const {
    return trace_;
  }
  /// For each member. Those of k and v are tallied also if they are off.
  const std::vector<Tally>& tallies() const {
    return tallies_;
  }
  const CacheWatch& caches() const {
    return caches_;
  }

 private:
  void extend_trace(const ProbedCall& call);

  const std::vector<State>& states_;
  const std::thread::id thread_ = std::this_thread::get_id();
  bool is_tallied_ = false;
  std::mutex mutex_;
  RunTrace trace_;
  std::vector<Tally> tallies_;
  CacheWatch caches_;
};

} // namespace attnquant::detail
