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

at::Tensor sums_of_squares(const Batch& batch) {
  const at::Tensor& x = batch.x;
  at::Tensor squares = x.to(at::kFloat).square().nan_to_num(0, 0);
  if (batch.is_real.defined()) {
    squares = squares * batch.is_real;
  }
  const auto sum = [](const at::Tensor& t, at::IntArrayRef axes, bool keep) {
    return t.sum(axes, keep);
  };
  return Groups::of_bias({}, x.sizes(), batch.head_axes)
      .reduce(squares, sum, 0)
      .reshape({-1, x.size(-1)});
}

void add_to(at::Tensor& total, const at::Tensor& more) {
  total = total.defined() ? total + beside(total, more) : more;
}

} // namespace

void BalanceObserver::add_keys(const Batch& centred) {
  add_to(keys_, sums_of_squares(centred));
}

void BalanceObserver::add_queries(const Batch& batch) {
  const at::Tensor sums = sums_of_squares(batch);
  add_to(queries_[sums.sizes().vec()], sums);
}

at::Tensor BalanceObserver::query_power() const {
  at::Tensor total;
  for (const auto& [shape, sums] : queries_) {
    if (keys_.defined() && shape[1] == keys_.size(1) && holds(sums.any())) {
      // Neighbouring heads of q share a head of k, as in SDPA.
      const int64_t heads = shape[0] % keys_.size(0) == 0 ? keys_.size(0) : 1;
      add_to(total, beside(keys_, sums).unflatten(0, {heads, -1}).sum(1));
    }
  }
  return total;
}

bool BalanceObserver::has_queries() const {
  return query_power().defined();
}

at::Tensor BalanceObserver::factors(const at::Tensor& like) const {
  const at::Tensor power = query_power();
  if (!power.defined()) {
    return at::ones(like.sizes(), like.options());
  }
  const at::Tensor logs = (log_share(power) - log_share(keys_)) / 4;
  return (logs - logs.mean(-1, /*keepdim=*/true))
      .exp()
      .clamp(1 / kLargestFactor, kLargestFactor)
      .reshape(like.sizes());
}

} // namespace attnquant::detail
