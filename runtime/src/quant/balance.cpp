#include "quant/balance.h"

#include "backend/aten/arithmetic.h"
#include "quant/observer.h"

namespace attnquant::detail {
namespace {

/// No factor lies further than this from its head's geometric mean. With rotary
/// positions, a channel that hardly moves in a short sequence does in a long
/// one, and a large factor would then drown all the others.
constexpr double kLargestFactor = 4.0 / 3;

/// Of each channel's share of its head. It is finite for a still channel too.
at::Tensor log_share(const at::Tensor& power) {
  return (power / power.mean(-1, /*keepdim=*/true))
      .nan_to_num(1)
      .clamp_min(1e-4)
      .log();
}

} // namespace

void BalanceObserver::Power::add(const Batch& batch) {
  const at::Tensor& x = batch.x;
  at::Tensor squares = x.to(at::kFloat).square().nan_to_num(0, 0);
  if (batch.is_real.defined()) {
    squares = squares * batch.is_real;
  }
  const auto sum = [](const at::Tensor& t, at::IntArrayRef axes, bool keep) {
    return t.sum(axes, keep);
  };
  const at::Tensor added = Groups::of_bias({}, x.sizes(), batch.head_axes)
                               .reduce(squares, sum, 0)
                               .reshape({-1, x.size(-1)});
  sums = sums.defined() && sums.sizes() == added.sizes()
             ? beside(x, sums) + added
             : added;
}

void BalanceObserver::add_keys(const Batch& centred) {
  keys_.add(centred);
}

void BalanceObserver::add_queries(const Batch& batch) {
  queries_.add(batch);
}

bool BalanceObserver::has_queries() const {
  return keys_.sums.defined() && queries_.sums.defined() &&
         queries_.sums.size(1) == keys_.sums.size(1);
}

at::Tensor BalanceObserver::factors(const at::Tensor& like) const {
  if (!has_queries()) {
    return at::ones(like.sizes(), like.options());
  }
  // Neighbouring heads of q share a head of k, as in SDPA.
  const at::Tensor queries = beside(keys_.sums, queries_.sums);
  const int64_t heads = keys_.sums.size(0);
  const at::Tensor power =
      queries.unflatten(0, {queries.size(0) % heads == 0 ? heads : 1, -1})
          .sum(1);
  const at::Tensor logs = (log_share(power) - log_share(keys_.sums)) / 4;
  return (logs - logs.mean(-1, /*keepdim=*/true))
      .exp()
      .clamp(1 / kLargestFactor, kLargestFactor)
      .reshape(like.sizes());
}

} // namespace attnquant::detail
