// What the models share: nothing that holds a cache or makes a product.
#pragma once

#include "generator.h"

namespace cache_models {

using torch::indexing::None;
using torch::indexing::Slice;

struct Projections : torch::nn::Module {
  explicit Projections(int64_t kv_heads = kHeads, int64_t heads = kHeads)
      : heads(heads),
        kv_heads(kv_heads),
        groups(heads / kv_heads),
        wq(register_module("wq", torch::nn::Linear(kWidth, heads * channels))),
        wk(register_module(
            "wk", torch::nn::Linear(kWidth, kv_heads * channels))),
        wv(register_module(
            "wv", torch::nn::Linear(kWidth, kv_heads * channels))) {}

  /// To [batch, head, token, channel].
  Tensor split(const Tensor& x) const {
    return x.view({x.size(0), x.size(1), -1, channels}).transpose(1, 2);
  }

  int64_t channels = kChannels, heads, kv_heads, groups;
  double scale = 1 / std::sqrt(kChannels);
  torch::nn::Linear wq, wk, wv;
};

inline Tensor join(const Tensor& x) {
  return x.transpose(1, 2).reshape({x.size(0), x.size(2), -1});
}

inline Tensor repeat_kv(const Tensor& x, int64_t groups) {
  if (groups == 1) {
    return x;
  }
  const auto B = x.size(0), H = x.size(1), T = x.size(2), D = x.size(3);
  return x.unsqueeze(2)
      .expand({B, H, groups, T, D})
      .reshape({B, H * groups, T, D});
}

/// A rotary embedding, for [..., token, channel].
inline Tensor rotate(const Tensor& x, int64_t position) {
  const int64_t half = x.size(-1) / 2;
  const auto angles = torch::outer(
      torch::arange(position, position + x.size(-2), torch::kFloat),
      torch::logspace(0, -4, half));
  const auto cos = angles.cos().to(x.dtype()), sin = angles.sin().to(x.dtype());
  const auto a = x.slice(-1, 0, half), b = x.slice(-1, half);
  return torch::cat({a * cos - b * sin, a * sin + b * cos}, -1);
}

/// An additive mask for queries that are the latest of the keys.
inline Tensor causal(int64_t queries, int64_t keys) {
  return torch::full({queries, keys}, -1e9).triu(keys - queries + 1);
}

template <typename Attention>
std::vector<std::shared_ptr<Attention>> add_layers(torch::nn::Module& parent) {
  std::vector<std::shared_ptr<Attention>> layers;
  for (int64_t i = 0; i < kLayers; ++i) {
    layers.push_back(parent.register_module(
        "layer" + std::to_string(i), std::make_shared<Attention>()));
  }
  return layers;
}

/// For attention that holds its own cache.
template <typename Attention>
struct OneLayer : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    layer->reset();
    for (const Tensor& x : steps) {
      emit(layer->forward(x));
    }
  }

  std::shared_ptr<Attention> layer =
      register_module("layer", std::make_shared<Attention>());
};

} // namespace cache_models
