// Two reference parameters of [token, head * channel], for one sequence. The
// keys' heads are split after the cache, and the values' never are.
#pragma once

#include "parts.h"

namespace cache_models::joined_heads {

struct Attention : Projections {
  Tensor forward(const Tensor& x, Tensor& keys, Tensor& values) {
    keys = torch::cat({keys, wk(x)}, 0);
    values = torch::cat({values, wv(x)}, 0);
    auto q = wq(x).reshape({-1, heads, channels}).transpose(0, 1);
    auto k = keys.reshape({-1, heads, channels}).transpose(0, 1);
    auto scores = q.matmul(k.transpose(1, 2)) * scale;
    auto weights = (scores + causal(x.size(0), keys.size(0))).softmax(-1);
    return weights.matmul(values).mean(0);
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    Tensor keys = torch::empty({0, kHeads * kChannels});
    Tensor values = torch::empty({0, kHeads * kChannels});
    for (const Tensor& x : steps) {
      emit(layer->forward(x[0], keys, values));
    }
  }

  std::shared_ptr<Attention> layer =
      register_module("layer", std::make_shared<Attention>());
};

} // namespace cache_models::joined_heads
