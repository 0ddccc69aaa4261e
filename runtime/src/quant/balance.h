// The statistics behind `balance`. A rotation spreads the error of rounding
// evenly over a key's channels, while a score suffers most where the queries
// are large. Scaling channel i by (E[q_i^2] / var(k_i))^(1/4) before the
// rotation gives the scores the least error.
#pragma once

#include "base/libtorch.h"

namespace attnquant::detail {

struct Batch;

class BalanceObserver {
 public:
  /// Less their mean.
  void add_keys(const Batch& centred);
  void add_queries(const Batch& batch);

  /// Whether it has seen queries that could meet its keys.
  bool has_queries() const;
  /// In the shape of `like`, the keys' mean. All ones without queries.
  at::Tensor factors(const at::Tensor& like) const;

 private:
  struct Power {
    void add(const Batch& batch);

    /// The sum of squares, as [head, channel].
    at::Tensor sums;
  };

  Power keys_;
  Power queries_;
};

} // namespace attnquant::detail
