// A unique_ptr that is moved in and returned anew. Heads are folded into the
// batch, and the first step stores a view of the fused projection.
#pragma once

#include "parts.h"

namespace cache_models::moved_pointer {

struct Past {
  Past(const Tensor& k, const Tensor& v) : k(k), v(v) {}
  Tensor k, v;
};

struct Attention : torch::nn::Module {
  std::tuple<Tensor, std::unique_ptr<Past>> forward(
      const Tensor& x, std::unique_ptr<Past> past) {
    const auto B = x.size(0), T = x.size(1);
    auto parts = qkv(x)
                     .view({B, T, heads, 3 * channels})
                     .transpose(1, 2)
                     .reshape({B * heads, T, 3 * channels})
                     .chunk(3, -1);
    Tensor q = parts[0], k = parts[1], v = parts[2];
    if (past) {
      k = torch::cat({past->k, k}, 1);
      v = torch::cat({past->v, v}, 1);
    }
    auto present = std::make_unique<Past>(k, v);
    auto scores = torch::bmm(q, k.transpose(1, 2)) / std::sqrt(channels);
    auto weights = torch::softmax(scores + causal(T, k.size(1)), -1);
    auto y = torch::bmm(weights, v).view({B, heads, T, channels});
    return std::make_tuple(join(y), std::move(present));
  }

  int64_t heads = kHeads, channels = kChannels;
  torch::nn::Linear qkv =
      register_module("qkv", torch::nn::Linear(kWidth, 3 * heads * channels));
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    pasts.clear();
    pasts.resize(layers.size());
    for (const Tensor& x : steps) {
      Tensor sum = torch::zeros({});
      for (size_t i = 0; i < layers.size(); ++i) {
        auto [y, present] = layers[i]->forward(x, std::move(pasts[i]));
        pasts[i] = std::move(present);
        sum = sum + y;
      }
      emit(sum);
    }
  }

  std::vector<std::shared_ptr<Attention>> layers = add_layers<Attention>(*this);
  std::vector<std::unique_ptr<Past>> pasts;
};

} // namespace cache_models::moved_pointer
