// A constant optional struct comes in, and a new one is returned in a pair.
#pragma once

#include "parts.h"

namespace cache_models::returned_struct {

struct Past {
  Tensor k, v;
};

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {}

  std::pair<Tensor, Past> forward(
      const Tensor& x, const std::optional<Past>& past) {
    const int64_t position = past ? past->k.size(2) : 0;
    auto q = rotate(split(wq(x)), position);
    auto k = rotate(split(wk(x)), position);
    auto v = split(wv(x));
    if (past) {
      k = torch::cat({past->k, k}, 2);
      v = torch::cat({past->v, v}, 2);
    }
    Past present{k, v};
    if (kv_heads != heads) {
      k = repeat_kv(k, groups);
      v = repeat_kv(v, groups);
    }
    auto scores = torch::matmul(q, k.transpose(-2, -1)) * scale;
    if (x.size(1) > 1) {
      scores = scores + causal(x.size(1), k.size(2));
    }
    return {join(torch::matmul(scores.softmax(-1), v)), present};
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    std::vector<Past> pasts;
    for (const Tensor& x : steps) {
      std::vector<Past> presents;
      Tensor sum = torch::zeros({});
      for (size_t i = 0; i < layers.size(); ++i) {
        auto [y, present] = layers[i]->forward(
            x, pasts.empty() ? std::nullopt : std::optional(pasts[i]));
        presents.push_back(present);
        sum = sum + y;
      }
      pasts = std::move(presents);
      emit(sum);
    }
  }

  std::vector<std::shared_ptr<Attention>> layers = add_layers<Attention>(*this);
};

} // namespace cache_models::returned_struct
