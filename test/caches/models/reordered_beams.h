// Buffers whose sequences change places and fork after every step, as beams do.
#pragma once

#include "parts.h"

namespace cache_models::reordered_beams {

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {}

  void reorder(const Tensor& parents) {
    keys = keys.index_select(0, parents);
    values.copy_(values.index_select(0, parents));
  }

  Tensor forward(const Tensor& x, int64_t start) {
    const auto T = x.size(1);
    keys.slice(2, start, start + T).copy_(split(wk(x)));
    values.slice(2, start, start + T).copy_(split(wv(x)));
    auto k = repeat_kv(keys.slice(2, 0, start + T), groups);
    auto v = repeat_kv(values.slice(2, 0, start + T), groups);
    return join(
        at::scaled_dot_product_attention(split(wq(x)), k, v, {}, 0.0, T > 1));
  }

  Tensor keys, values;
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    layer->keys = torch::zeros({kBatch, kKvHeads, kCapacity, kChannels});
    layer->values = torch::zeros_like(layer->keys);
    int64_t position = 0;
    for (const Tensor& x : steps) {
      emit(layer->forward(x, position));
      position += x.size(1);
      layer->reorder(
          position % 5 == 0 ? torch::tensor({1, 1, 0})
                            : torch::tensor({2, 0, 1}));
    }
  }

  std::shared_ptr<Attention> layer =
      register_module("layer", std::make_shared<Attention>());
};

} // namespace cache_models::reordered_beams
