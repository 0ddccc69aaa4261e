// One class for both kinds of attention. As cross-attention it fills its cache
// at the first step, from the prompt, and then only reads it.
#pragma once

#include "parts.h"

namespace cache_models::self_or_cross {

struct Past {
  Tensor k, v;
};

struct Attention : Projections {
  Tensor forward(const Tensor& x, const Tensor& encoded, Past& past) {
    const bool is_cross = encoded.defined();
    Tensor k, v;
    if (is_cross && past.k.defined()) {
      k = past.k;
      v = past.v;
    } else {
      k = split(wk(is_cross ? encoded : x));
      v = split(wv(is_cross ? encoded : x));
      if (past.k.defined()) {
        k = torch::cat({past.k, k}, 2);
        v = torch::cat({past.v, v}, 2);
      }
    }
    past = {k, v};
    auto scores = torch::matmul(split(wq(x)) * scale, k.transpose(-2, -1));
    if (!is_cross) {
      scores = scores + causal(x.size(1), k.size(2));
    }
    return join(torch::matmul(scores.softmax(-1), v));
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    Past own, cross;
    for (const Tensor& x : steps) {
      const Tensor y = layers[0]->forward(x, Tensor(), own);
      emit(y + layers[1]->forward(x, steps.front(), cross));
    }
  }

  std::vector<std::shared_ptr<Attention>> layers = add_layers<Attention>(*this);
};

} // namespace cache_models::self_or_cross
