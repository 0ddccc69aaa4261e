// One buffer for the keys and the values of all layers.
#pragma once

#include "parts.h"

namespace cache_models::one_buffer {

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {}

  /// `both` is [2, batch, head, token, channel].
  Tensor forward(const Tensor& x, const Tensor& both, int64_t start) {
    const auto T = x.size(1);
    both[0].narrow(2, start, T).copy_(split(wk(x)));
    both[1].narrow(2, start, T).copy_(split(wv(x)));
    const auto held = both.narrow(3, 0, start + T).unbind(0);
    return join(
        at::scaled_dot_product_attention(
            split(wq(x)), held[0], held[1], {}, 0.0, T > 1, scale, true));
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    cache.fill_(0);
    int64_t position = 0;
    for (const Tensor& x : steps) {
      Tensor sum = torch::zeros({});
      for (int64_t i = 0; i < kLayers; ++i) {
        sum = sum + layers[i]->forward(x, cache[i], position);
      }
      position += x.size(1);
      emit(sum);
    }
  }

  std::vector<std::shared_ptr<Attention>> layers = add_layers<Attention>(*this);
  Tensor cache =
      torch::zeros({kLayers, 2, kBatch, kKvHeads, kCapacity, kChannels});
};

} // namespace cache_models::one_buffer
