// Members of [batch, token, head, channel], which einsum reads as they are.
#pragma once

#include "parts.h"

namespace cache_models::einsum_tokens_first {

struct Attention : Projections {
  void reset() {
    keys = torch::empty({kBatch, 0, heads, channels});
    values = torch::empty({kBatch, 0, heads, channels});
  }

  Tensor forward(const Tensor& x) {
    const auto B = x.size(0), T = x.size(1);
    auto q = wq(x).view({B, T, heads, channels});
    keys = torch::cat({keys, wk(x).view({B, T, heads, channels})}, 1);
    values = torch::cat({values, wv(x).view({B, T, heads, channels})}, 1);
    auto scores = torch::einsum("bqhd,bkhd->bhqk", {q, keys}) * scale;
    auto weights = (scores + causal(T, keys.size(1))).softmax(-1);
    return torch::einsum("bhqk,bkhd->bqhd", {weights, values}).flatten(2);
  }

  Tensor keys, values;
};

using Model = OneLayer<Attention>;

} // namespace cache_models::einsum_tokens_first
