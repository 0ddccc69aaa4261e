#include "cache/attention.h"

#include <limits>

namespace attnquant::detail {
namespace {

constexpr int64_t kQueriesInTile = 256;

struct Range {
  int64_t begin;
  int64_t end;
};

/// What to add to the scores of these queries and tokens. May be undefined.
at::Tensor score_shift(
    const AttentionWork& work,
    Range queries,
    Range tokens,
    at::TensorOptions options) {
  at::Tensor shift;
  if (work.mask.defined()) {
    const at::Tensor mask = work.mask.slice(2, queries.begin, queries.end)
                                .slice(3, tokens.begin, tokens.end);
    shift =
        mask.scalar_type() == at::kBool
            ? at::zeros(mask.sizes(), options).masked_fill_(~mask, -kInfinity)
            : mask.to(options);
  }
  const int64_t first_visible =
      work.cached_tokens - work.query.size(2) + queries.begin + 1;
  if (work.is_causal && first_visible < tokens.end) {
    const at::Tensor later =
        at::full(
            {queries.end - queries.begin, tokens.end - tokens.begin},
            -kInfinity,
            options)
            .triu(first_visible - tokens.begin);
    shift = shift.defined() ? shift + later : later;
  }
  return shift;
}

/// SDPA as it is from LibTorch 2.5 on: q may have a multiple of the other two's
/// heads, and a query that sees nothing gives zeros.
at::Tensor attend_in_groups(
    const at::Tensor& q,
    const at::Tensor& k,
    const at::Tensor& v,
    const std::optional<at::Tensor>& shift,
    bool is_causal,
    double scale) {
#if ATTNQUANT_TORCH_BEFORE(5)
  const auto repeated = [&](const at::Tensor& x) {
    const int64_t times = q.size(1) / x.size(1);
    return times > 1 ? x.repeat_interleave(times, 1) : x;
  };
  const auto attend = [&](const std::optional<at::Tensor>& mask) {
    return at::scaled_dot_product_attention(
        q, repeated(k), repeated(v), mask, 0, is_causal, scale);
  };
  if (!shift) {
    return attend({});
  }
  const at::Tensor is_blind = shift->isneginf().all(-1, /*keepdim=*/true);
  return attend(shift->masked_fill(is_blind, 0)).masked_fill(is_blind, 0);
#else
  return at::scaled_dot_product_attention(
      q, k, v, shift, 0, is_causal, scale, /*enable_gqa=*/true);
#endif
}

} // namespace

at::Tensor attend_floats(
    const AttentionWork& work,
    const at::Tensor& keys,
    const at::Tensor& values) {
  const at::Tensor& q = work.query;
  // LibTorch's causal mask starts at the first token, and ours ends at the
  // last.
  const bool is_square =
      work.is_causal && !work.mask.defined() && q.size(2) == work.cached_tokens;
  const at::Tensor shift =
      is_square
          ? at::Tensor()
          : score_shift(
                work, {0, q.size(2)}, {0, work.cached_tokens}, q.options());
  const auto like_query = [&](const at::Tensor& t) {
    return t.to(q.scalar_type()).expand({q.size(0), -1, -1, -1});
  };
  return attend_in_groups(
      q,
      like_query(keys),
      like_query(values),
      shift.defined() ? std::optional(shift) : std::nullopt,
      is_square,
      work.scale);
}

at::Tensor attend_in_tiles(
    const AttentionWork& work, TileSource keys, TileSource values) {
  const at::ScalarType type =
      at::promote_types(work.query.scalar_type(), at::kFloat);
  const auto options = work.query.options().dtype(type);
  // [batch, cached head, its query heads, token, channel]
  const at::Tensor q =
      (work.query.to(type) * work.scale).unflatten(1, {work.cached_heads, -1});
  const int64_t query_tokens = q.size(3);
  const at::Tensor top =
      at::full_like(q.slice(-1, 0, 1), std::numeric_limits<float>::lowest());
  const at::Tensor total = at::zeros_like(top);
  at::Tensor sums;

  const int64_t tile = tile_for(work.cached_tokens);
  for (int64_t begin = 0; begin < work.cached_tokens; begin += tile) {
    const Range tokens{begin, std::min(begin + tile, work.cached_tokens)};
    const at::Tensor k = keys(tokens.begin, tokens.end).to(type);
    const at::Tensor v = values(tokens.begin, tokens.end).to(type);
    if (!sums.defined()) {
      sums = at::zeros(
          {q.size(0), q.size(1), q.size(2), query_tokens, v.size(-1)}, options);
    }
    const int64_t first_query =
        work.is_causal
            ? std::max<int64_t>(begin - (work.cached_tokens - query_tokens), 0)
            : 0;
    for (int64_t first = first_query; first < query_tokens;
         first += kQueriesInTile) {
      const Range queries{
          first, std::min(first + kQueriesInTile, query_tokens)};
      const auto part = [&](const at::Tensor& t) {
        return t.slice(3, queries.begin, queries.end);
      };
      // The heads that share a cached one become rows of one product.
      const auto product = [&](const at::Tensor& rows,
                               const at::Tensor& other) {
        return rows.flatten(2, 3).matmul(other).unflatten(2, {q.size(2), -1});
      };
      const at::Tensor scores = product(part(q), k.mT());
      if (const at::Tensor shift = score_shift(work, queries, tokens, options);
          shift.defined()) {
        scores.flatten(1, 2).add_(shift);
      }
      const at::Tensor new_top =
          part(top).maximum(scores.amax(-1, /*keepdim=*/true));
      const at::Tensor decay = (part(top) - new_top).exp();
      const at::Tensor weights = scores.sub_(new_top).exp_();
      part(total).mul_(decay).add_(weights.sum(-1, /*keepdim=*/true));
      part(sums).mul_(decay).add_(product(weights, v));
      part(top).copy_(new_top);
    }
  }
  // As in LibTorch, a query that sees nothing gives zeros.
  return (sums / total.masked_fill(total == 0, 1))
      .flatten(1, 2)
      .to(work.query.scalar_type());
}

} // namespace attnquant::detail
