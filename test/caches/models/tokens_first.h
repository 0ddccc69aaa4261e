// Registered buffers of [batch, token, head, channel], with room for a larger
// batch. They are written by assignment to an index, and never cleared.
#pragma once

#include "parts.h"

namespace cache_models::tokens_first {

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {
    const std::vector<int64_t> sizes{kBatch + 1, kCapacity, kv_heads, channels};
    keys = register_buffer("keys", torch::zeros(sizes));
    values = register_buffer("values", torch::zeros(sizes));
  }

  Tensor widen(const Tensor& x) const {
    const auto B = x.size(0), T = x.size(1);
    const auto like = torch::empty({B, T, heads, channels});
    return x.unsqueeze(-2)
        .expand({B, T, kv_heads, groups, channels})
        .reshape_as(like);
  }

  Tensor forward(const Tensor& x, int64_t start) {
    const auto B = x.size(0), T = x.size(1);
    auto q = wq(x).view({B, T, heads, channels});
    auto k = wk(x).view({B, T, kv_heads, channels});
    auto v = wv(x).view({B, T, kv_heads, channels});
    keys = keys.to(q);
    values = values.to(q);
    keys.index({Slice(None, B), Slice(start, start + T)}) = k;
    values.index({Slice(None, B), Slice(start, start + T)}) = v;
    auto all_k = widen(keys.index({Slice(None, B), Slice(None, start + T)}));
    auto all_v = widen(values.index({Slice(None, B), Slice(None, start + T)}));
    q = q.transpose(1, 2);
    all_k = all_k.transpose(1, 2);
    all_v = all_v.transpose(1, 2);
    auto scores = torch::matmul(q, all_k.transpose(-2, -1)) * scale;
    auto weights = (scores + causal(T, start + T)).softmax(-1);
    return join(torch::matmul(weights, all_v));
  }

  Tensor keys, values;
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    int64_t position = 0;
    for (const Tensor& x : steps) {
      emit(layer->forward(x, position));
      position += x.size(1);
    }
  }

  std::shared_ptr<Attention> layer =
      register_module("layer", std::make_shared<Attention>());
};

} // namespace cache_models::tokens_first
