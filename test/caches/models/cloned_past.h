// Two tensors that are empty at first. The next past is a clone, and the
// transposed keys are made contiguous.
#pragma once

#include "parts.h"

namespace cache_models::cloned_past {

struct Attention : Projections {
  std::vector<Tensor> forward(const Tensor& x, Tensor past_k, Tensor past_v) {
    auto q = split(wq(x)), k = split(wk(x)), v = split(wv(x));
    if (past_k.numel() != 0) {
      k = torch::cat({past_k, k}, 2);
      v = torch::cat({past_v, v}, 2);
    }
    auto next_k = k.clone();
    auto next_v = v.clone();
    auto transposed = k.transpose(-2, -1).contiguous();
    auto scores = torch::matmul(q, transposed) * scale;
    auto weights = (scores + causal(x.size(1), k.size(2))).softmax(-1);
    return {join(torch::matmul(weights, v)), next_k, next_v};
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    Tensor k = torch::empty({0}), v = torch::empty({0});
    for (const Tensor& x : steps) {
      const auto results = layer->forward(x, k, v);
      k = results[1];
      v = results[2];
      emit(results[0]);
    }
  }

  std::shared_ptr<Attention> layer =
      register_module("layer", std::make_shared<Attention>());
};

} // namespace cache_models::cloned_past
