// One bfloat16 tensor for all layers, which gains a token of zeros whenever it
// is full. The values are written after the softmax.
#pragma once

#include "parts.h"

namespace cache_models::grown_by_zeros {

struct Cache {
  void make_room(int64_t tokens) {
    if (tokens > k.size(3)) {
      auto zeros =
          torch::zeros({kLayers, kBatch, kKvHeads, 1, kChannels}, k.options());
      k = torch::cat({k, zeros}, 3);
      v = torch::cat({v, zeros}, 3);
    }
  }

  Tensor k = torch::zeros(
      {kLayers, kBatch, kKvHeads, kTightCapacity, kChannels}, torch::kBFloat16);
  Tensor v = torch::zeros_like(k);
  int64_t length = 0;
};

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {
    to(torch::kBFloat16);
  }

  Tensor forward(const Tensor& x, Cache& cache, int64_t layer) {
    const auto start = cache.length, end = start + x.size(1);
    cache.make_room(end);
    auto q = rotate(split(wq(x)), start);
    cache.k[layer].slice(2, start, end) = rotate(split(wk(x)), start);
    auto k = repeat_kv(cache.k[layer].slice(2, 0, end), groups);
    auto scores = torch::matmul(q, k.transpose(2, 3)) * scale;
    auto weights = (scores + causal(x.size(1), end)).softmax(-1).to(q.dtype());
    cache.v[layer].slice(2, start, end) = split(wv(x));
    auto v = repeat_kv(cache.v[layer].slice(2, 0, end), groups);
    return join(torch::matmul(weights, v));
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    Cache cache;
    for (const Tensor& x : steps) {
      Tensor sum = torch::zeros({});
      for (int64_t i = 0; i < kLayers; ++i) {
        sum = sum + layers[i]->forward(x.to(torch::kBFloat16), cache, i);
      }
      cache.length += x.size(1);
      emit(sum);
    }
  }

  std::vector<std::shared_ptr<Attention>> layers = add_layers<Attention>(*this);
};

} // namespace cache_models::grown_by_zeros
