// One tensor for all layers' keys and one for their values. Each layer is
// given its views, and takes one token at a time.
#pragma once

#include "parts.h"

namespace cache_models::views_of_layers {

struct Attention : Projections {
  Attention() : Projections(kKvHeads, kKvHeads) {}

  Tensor forward(const Tensor& x, Tensor& keys, Tensor& values, int64_t at) {
    auto q = split(wq(x)), k = split(wk(x)), v = split(wv(x));
    keys.select(2, at).copy_(k.squeeze(2));
    values.select(2, at).copy_(v.squeeze(2));
    return join(
        at::scaled_dot_product_attention(
            q, keys.narrow(2, 0, at + 1), values.narrow(2, 0, at + 1)));
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    const std::vector<int64_t> sizes{
        kLayers, kBatch, kKvHeads, kCapacity, kChannels};
    decode(steps, emit, torch::zeros(sizes), torch::zeros(sizes));
  }

  void decode(
      const Steps& steps, const Emit& emit, Tensor all_k, Tensor all_v) {
    std::vector<Tensor> keys, values;
    for (int64_t i = 0; i < kLayers; ++i) {
      keys.push_back(all_k.select(0, i));
      values.push_back(all_v.select(0, i));
    }
    int64_t position = 0;
    for (const Tensor& step : steps) {
      Tensor sum;
      for (const Tensor& x : step.split(1, 1)) {
        sum = torch::zeros({});
        for (size_t i = 0; i < layers.size(); ++i) {
          sum = sum + layers[i]->forward(x, keys[i], values[i], position);
        }
        ++position;
      }
      emit(sum);
    }
  }

  std::vector<std::shared_ptr<Attention>> layers = add_layers<Attention>(*this);
};

} // namespace cache_models::views_of_layers
