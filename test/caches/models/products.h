// One plain cache, and the ways from there to the products that the other
// models leave out.
#pragma once

#include "parts.h"

namespace cache_models::products {

struct Cache {
  void append(const Tensor& new_k, const Tensor& new_v) {
    k = k.defined() ? torch::cat({k, new_k}, 2) : new_k;
    v = v.defined() ? torch::cat({v, new_v}, 2) : new_v;
  }

  Tensor k, v;
};

struct Base : Projections {
  explicit Base(int64_t kv_heads = kKvHeads) : Projections(kv_heads) {}

  void reset() {
    cache = {};
  }

  Tensor normalize(const Tensor& scores) const {
    return (scores * scale + causal(scores.size(-2), scores.size(-1)))
        .softmax(-1);
  }

  Cache cache;
};

struct Interleaved : Base {
  Tensor forward(const Tensor& x) {
    cache.append(split(wk(x)), split(wv(x)));
    auto k = cache.k.repeat_interleave(groups, 1);
    auto v = torch::repeat_interleave(cache.v, groups, 1);
    return join(normalize(split(wq(x)).matmul(k.mT())).matmul(v));
  }
};

struct SelectedHeads : Base {
  Tensor forward(const Tensor& x) {
    cache.append(split(wk(x)), split(wv(x)));
    const auto index = torch::arange(heads).floor_divide(groups);
    auto k = cache.k.index_select(1, index), v = cache.v.index_select(1, index);
    return join(normalize(split(wq(x)).matmul(k.mT())).matmul(v));
  }
};

struct RepeatedOnNewAxis : Base {
  Tensor forward(const Tensor& x) {
    cache.append(split(wk(x)), split(wv(x)));
    auto k = cache.k.unsqueeze(2).repeat({1, 1, groups, 1, 1}).flatten(1, 2);
    auto v = cache.v.unsqueeze(2).repeat({1, 1, groups, 1, 1}).flatten(1, 2);
    return join(normalize(split(wq(x)).matmul(k.mT())).matmul(v));
  }
};

struct ExpandedHead : Base {
  ExpandedHead() : Base(1) {}

  Tensor forward(const Tensor& x) {
    cache.append(split(wk(x)), split(wv(x)));
    auto k = cache.k.expand({-1, heads, -1, -1});
    auto v = cache.v.expand({-1, heads, -1, -1});
    return join(
        at::scaled_dot_product_attention(
            split(wq(x)), k, v, causal(x.size(1), k.size(2))));
  }
};

struct BroadcastHead : Base {
  BroadcastHead() : Base(1) {}

  Tensor forward(const Tensor& x) {
    cache.append(split(wk(x)), split(wv(x)));
    return join(normalize(split(wq(x)).matmul(cache.k.mT())).matmul(cache.v));
  }
};

struct GroupedEinsum : Base {
  Tensor forward(const Tensor& x) {
    cache.append(split(wk(x)), split(wv(x)));
    auto q = split(wq(x)).unflatten(1, {kv_heads, groups});
    auto weights = normalize(torch::einsum("bhgqd,bhkd->bhgqk", {q, cache.k}));
    auto y = torch::einsum("bhgqk,bhkd->bhgqd", {weights, cache.v});
    return join(y.flatten(1, 2));
  }
};

struct RepeatedAndFolded : Base {
  Tensor forward(const Tensor& x) {
    cache.append(split(wk(x)), split(wv(x)));
    auto q = split(wq(x)).flatten(0, 1);
    auto k = repeat_kv(cache.k, groups).flatten(0, 1);
    auto v = repeat_kv(cache.v, groups).flatten(0, 1);
    auto scores = torch::baddbmm(
        causal(x.size(1), k.size(1)), q, k.transpose(1, 2), 1.0, scale);
    return join(torch::bmm(scores.softmax(-1), v).unflatten(0, {-1, heads}));
  }
};

struct ScaledKeys : Base {
  ScaledKeys() : Base(kHeads) {}

  Tensor forward(const Tensor& x) {
    cache.append(split(wk(x)), split(wv(x)));
    auto scores = split(wq(x)).matmul(cache.k.transpose(-2, -1) * scale);
    auto weights = (scores + causal(x.size(1), cache.k.size(2))).softmax(-1);
    return join(weights.matmul(cache.v));
  }
};

} // namespace cache_models::products
