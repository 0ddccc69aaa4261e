// The statistics behind `balance`. A rotation spreads the error of rounding
// evenly over a key's channels, while a score suffers most where the queries
// are large. Scaling channel i by (E[q_i^2] / var(k_i))^(1/4) before the
// rotation gives the scores the least error.
#pragma once

#include "base/libtorch.h"

#include <map>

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
  /// That of the queries which meet each head of the keys. Undefined if there
  /// are none.
  at::Tensor query_power() const;

  // Sums of squares, as [head, channel].
  at::Tensor keys_;
  /// By that shape.
  std::map<std::vector<int64_t>, at::Tensor> queries_;
};

} // namespace attnquant::detail
