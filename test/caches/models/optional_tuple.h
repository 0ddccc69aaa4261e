// An optional tuple that is assigned through a reference and also returned.
// The head repeat has a count of one.
#pragma once

#include "parts.h"

namespace cache_models::optional_tuple {

using Past = std::optional<std::tuple<Tensor, Tensor>>;

struct Attention : Projections {
  std::tuple<Tensor, Past> forward(const Tensor& x, Past& past) {
    const int64_t position = past ? std::get<0>(*past).size(-2) : 0;
    auto q = rotate(split(wq(x)), position);
    auto k = rotate(split(wk(x)), position);
    auto v = split(wv(x));
    if (past.has_value()) {
      k = torch::cat({std::get<0>(past.value()), k}, 2);
      v = torch::cat({std::get<1>(past.value()), v}, 2);
    }
    past = std::make_tuple(k, v);
    k = repeat_kv(k, groups);
    v = repeat_kv(v, groups);
    auto scores = torch::matmul(q, k.transpose(2, 3)) * scale;
    scores = scores + causal(x.size(1), k.size(-2));
    return {join(torch::matmul(torch::softmax(scores, -1), v)), past};
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    Past past;
    for (const Tensor& x : steps) {
      emit(std::get<0>(layer->forward(x, past)));
    }
  }

  std::shared_ptr<Attention> layer =
      register_module("layer", std::make_shared<Attention>());
};

} // namespace cache_models::optional_tuple
