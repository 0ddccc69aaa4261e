// A struct for each layer, passed by reference to an overload. The other
// overload has no cache, and serves for training.
#pragma once

#include "parts.h"

namespace cache_models::struct_by_reference {

struct Past {
  Tensor k, v;
};

struct Attention : Projections {
  Tensor forward(const Tensor& x) {
    auto q = split(wq(x)), k = split(wk(x)), v = split(wv(x));
    auto scores = torch::matmul(q, k.transpose(-2, -1)) * scale;
    scores = scores + causal(x.size(1), x.size(1));
    return join(torch::matmul(scores.softmax(-1), v));
  }

  Tensor forward(const Tensor& x, Past& past) {
    auto q = split(wq(x)), k = split(wk(x)), v = split(wv(x));
    if (past.k.defined()) {
      past.k = torch::cat({past.k, k}, 2);
      past.v = torch::cat({past.v, v}, 2);
    } else {
      past.k = k;
      past.v = v;
    }
    auto scores = torch::matmul(q, past.k.transpose(-2, -1)) * scale;
    scores = scores + causal(x.size(1), past.k.size(2));
    return join(torch::matmul(scores.softmax(-1), past.v));
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    std::vector<Past> pasts(layers.size());
    for (const Tensor& x : steps) {
      Tensor sum = torch::zeros({});
      for (size_t i = 0; i < layers.size(); ++i) {
        sum = sum + layers[i]->forward(x, pasts[i]);
      }
      emit(sum);
    }
  }

  std::vector<std::shared_ptr<Attention>> layers = add_layers<Attention>(*this);
};

} // namespace cache_models::struct_by_reference
