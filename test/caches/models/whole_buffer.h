// A module of buffers, written at a tensor of positions through an alias. The
// product gets the unwritten rows too, and one branch reads without writing.
#pragma once

#include "parts.h"

namespace cache_models::whole_buffer {

struct Cache : torch::nn::Module {
  Cache() {
    const std::vector<int64_t> sizes{kBatch, kKvHeads, kCapacity, kChannels};
    k = register_buffer("k", torch::zeros(sizes));
    v = register_buffer("v", torch::zeros(sizes));
    positions = register_buffer("positions", torch::arange(kCapacity));
  }

  void reset() {
    k.zero_();
    v.zero_();
    positions -= length();
  }

  int64_t length() const {
    return positions[0].item<int64_t>();
  }

  std::tuple<Tensor, Tensor> update(const Tensor& new_k, const Tensor& new_v) {
    const auto rows = positions.slice(0, 0, new_k.size(2));
    k_out = k;
    v_out = v;
    k_out.index_put_({Slice(), Slice(), rows}, new_k);
    v_out.index_put_({Slice(), Slice(), rows}, new_v);
    positions += new_k.size(2);
    return {k_out, v_out};
  }

  Tensor k, v, positions, k_out, v_out;
};

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {}

  Tensor forward(const Tensor& x, const std::optional<Tensor>& source) {
    auto q = split(wq(x));
    Tensor k, v;
    if (source) {
      k = split(wk(*source));
      v = split(wv(*source));
      if (cache) {
        std::tie(k, v) = cache->update(k, v);
      }
    } else {
      k = cache->k;
      v = cache->v;
    }
    k = repeat_kv(k, groups);
    v = repeat_kv(v, groups);
    const auto T = x.size(1), length = cache ? cache->length() : T;
    auto hidden =
        torch::ones({T, k.size(2)}, torch::kBool).triu(length - T + 1);
    auto scores = torch::matmul(q, k.transpose(-2, -1)) * scale;
    auto weights = scores.masked_fill(hidden, -1e9).softmax(-1);
    return join(torch::matmul(weights, v));
  }

  std::shared_ptr<Cache> cache =
      register_module("cache", std::make_shared<Cache>());
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    layer->cache->reset();
    for (const Tensor& x : steps) {
      const Tensor y = layer->forward(x, x);
      emit(y + layer->forward(-x, std::nullopt));
    }
  }

  std::shared_ptr<Attention> layer =
      register_module("layer", std::make_shared<Attention>());
};

} // namespace cache_models::whole_buffer
