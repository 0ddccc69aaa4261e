// Buffers that are allocated on first use and doubled when full. Each step
// first tries a draft token, and rolls it back.
#pragma once

#include "parts.h"

namespace cache_models::doubled_buffer {

struct Cache {
  std::pair<Tensor, Tensor> update(const Tensor& new_k, const Tensor& new_v) {
    const auto B = new_k.size(0), H = new_k.size(1), T = new_k.size(2);
    const auto D = new_k.size(3);
    if (!k.defined()) {
      k = torch::zeros({B, H, kTightCapacity, D}, new_k.options());
      v = torch::zeros({B, H, kTightCapacity, D}, new_v.options());
    } else if (length + T > k.size(2)) {
      auto larger_k = torch::zeros({B, H, 2 * k.size(2), D}, k.options());
      auto larger_v = torch::zeros({B, H, 2 * v.size(2), D}, v.options());
      larger_k.narrow(2, 0, length).copy_(k.narrow(2, 0, length));
      larger_v.narrow(2, 0, length).copy_(v.narrow(2, 0, length));
      k = larger_k;
      v = larger_v;
    }
    k.narrow(2, length, T).copy_(new_k);
    v.narrow(2, length, T).copy_(new_v);
    length += T;
    return {k.narrow(2, 0, length), v.narrow(2, 0, length)};
  }

  void roll_back(int64_t tokens) {
    length -= tokens;
  }

  Tensor k, v;
  int64_t length = 0;
};

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {}

  Tensor forward(const Tensor& x, Cache* cache) {
    const int64_t position = cache ? cache->length : 0;
    auto q = rotate(split(wq(x)), position);
    auto k = rotate(split(wk(x)), position);
    auto v = split(wv(x));
    if (cache) {
      auto [all_k, all_v] = cache->update(k, v);
      k = all_k;
      v = all_v;
    }
    return join(
        torch::scaled_dot_product_attention(
            q,
            repeat_kv(k, groups),
            repeat_kv(v, groups),
            {},
            0.0,
            position == 0));
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    Cache cache;
    for (const Tensor& x : steps) {
      if (cache.length > 0) {
        layer->forward(-x, &cache);
        cache.roll_back(x.size(1));
      }
      emit(layer->forward(x, &cache));
    }
  }

  std::shared_ptr<Attention> layer =
      register_module("layer", std::make_shared<Attention>());
};

} // namespace cache_models::doubled_buffer
