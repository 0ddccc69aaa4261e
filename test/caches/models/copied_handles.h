// Local buffers, written through a constant copy of their handles. SDPA
// broadcasts them over groups of heads.
#pragma once

#include "parts.h"

namespace cache_models::copied_handles {

struct Buffers {
  Tensor k, v;
};

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {}

  Tensor forward(
      const Tensor& x, const std::optional<Buffers>& cache, int64_t start) {
    const auto B = x.size(0), T = x.size(1);
    auto q = rotate(split(wq(x)), start);
    auto k = rotate(split(wk(x)), start);
    auto v = split(wv(x));
    if (cache.has_value()) {
      cache->k.slice(2, start, start + T).copy_(k);
      cache->v.slice(2, start, start + T).copy_(v);
      k = cache->k.slice(2, 0, start + T);
      v = cache->v.slice(2, 0, start + T);
    }
    q = q.contiguous().view({B, kv_heads, groups, T, channels});
    k = k.contiguous().view({B, kv_heads, 1, -1, channels});
    v = v.contiguous().view({B, kv_heads, 1, -1, channels});
    auto y = torch::scaled_dot_product_attention(q, k, v, {}, 0.0, T > 1);
    return join(y.reshape({B, heads, T, channels}));
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    std::vector<Buffers> caches;
    for (size_t i = 0; i < layers.size(); ++i) {
      caches.push_back(
          {torch::zeros({kBatch, kKvHeads, kCapacity, kChannels}),
           torch::zeros({kBatch, kKvHeads, kCapacity, kChannels})});
    }
    int64_t position = 0;
    for (const Tensor& x : steps) {
      Tensor sum = torch::zeros({});
      for (size_t i = 0; i < layers.size(); ++i) {
        sum = sum + layers[i]->forward(x, caches[i], position);
      }
      position += x.size(1);
      emit(sum);
    }
  }

  std::vector<std::shared_ptr<Attention>> layers = add_layers<Attention>(*this);
};

} // namespace cache_models::copied_handles
