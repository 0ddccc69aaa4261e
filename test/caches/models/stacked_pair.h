// One tensor for keys and values, stacked anew at every step.
#pragma once

#include "parts.h"

namespace cache_models::stacked_pair {

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {}

  std::tuple<Tensor, Tensor> forward(const Tensor& x, const Tensor& past) {
    auto q = split(wq(x)), k = split(wk(x)), v = split(wv(x));
    if (past.defined()) {
      k = torch::cat({past[0], k}, -2);
      v = torch::cat({past[1], v}, -2);
    }
    auto present = torch::stack({k, v});
    auto scores = q.matmul(repeat_kv(k, groups).transpose(-2, -1)) * scale;
    auto weights = (scores + causal(x.size(1), k.size(-2))).softmax(-1);
    return {join(weights.matmul(repeat_kv(v, groups))), present};
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    Tensor y, past;
    for (const Tensor& x : steps) {
      std::tie(y, past) = layer->forward(x, past);
      emit(y);
    }
  }

  std::shared_ptr<Attention> layer =
      register_module("layer", std::make_shared<Attention>());
};

} // namespace cache_models::stacked_pair
