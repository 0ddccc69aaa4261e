// Gathers one quantizer's statistics from the inputs that it sees.
#pragma once

#include "quant/balance.h"
#include "quant/histogram.h"
#include "quant/statistics.h"
#include "scheme/groups.h"

namespace attnquant::detail {

inline constexpr const char* kNotFinite =
    "a calibration batch holds NaN or inf, or values that overflow float32";

struct Batch {
  /// [..., token, channel], outside autograd. It is already rotated,
  /// unless a balance that is still unknown comes before the rotation.
  const at::Tensor& x;
  int64_t head_axes;
  /// Broadcasts against `x`. Undefined if every token counts.
  const at::Tensor& is_real;
  /// A mean weighs each batch alike, as in ModelOpt. But a cache shows a prompt
  /// and single tokens, so there it weighs each token alike.
  bool weighs_by_tokens = false;
};

/// Of each group's real tokens, in the dtype of the batch.
at::Tensor mean_of(const Batch& batch, const Groups& groups);

/// Not thread-safe. Every call must get the same Config.
class Observer {
 public:
  Observer() = default;
  /// Goes on from an earlier calibration, whose bias stays as it is.
  explicit Observer(Statistics statistics);

  /// On the CPU, fails for NaN or inf and then leaves the range as it was.
  /// Other devices are not asked until `settle`, and neither
  /// is whether a batch held only padding.
  void observe(const Config& cfg, const Batch& batch);
  void settle();

  /// For the queries that meet these keys.
  BalanceObserver& balance() {
    return balance_;
  }
  const BalanceObserver& balance() const {
    return balance_;
  }

  /// Begins the second pass of an MSE search.
  void start_search();

  bool has_data() const {
    return batches_ > 0;
  }
  const Histogram& histogram() const {
    return histogram_;
  }
  /// Needs `has_data`.
  Statistics result(const Config& cfg) const;

 private:
  struct RunningBias {
    at::Tensor value;
    at::Tensor min;
    at::Tensor max;
    /// Of all that the mean has seen.
    at::Tensor weight;
  };

  /// What a table becomes: `alone` after the first batch with a real token, and
  /// `combine(old)` after each later one.
  template <typename Combine>
  at::Tensor update(
      const at::Tensor& old,
      const at::Tensor& alone,
      const Combine& combine) const;
  RunningBias next_bias(
      Bias::Method method, const Batch& batch, const Groups& groups) const;
  void observe_range(
      const Config& cfg, const Scheme& scheme, const Batch& batch);
  void observe_max(const Batch& batch, const Groups& groups);
  void observe_min_max(
      const Config& cfg, const Batch& batch, const Groups& groups);
  void observe_histogram(const Batch& batch);
  void observe_errors(
      const Config& cfg, const Batch& batch, const Groups& groups);

  int64_t batches_ = 0;
  /// Where only the device knows: how many of them had a real token, and
  /// whether the present one has.
  at::Tensor real_batches_;
  at::Tensor is_real_batch_;
  bool bias_is_final_ = false;
  bool is_searching_ = false;
  RunningBias bias_;
  BalanceObserver balance_;
  /// Only amax, min_val and max_val.
  Statistics range_;
  Histogram histogram_;
  /// The squared error of each candidate of a search, in each group.
  at::Tensor errors_;
};

} // namespace attnquant::detail
