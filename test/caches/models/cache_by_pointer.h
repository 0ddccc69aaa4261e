// A struct for each layer, passed by pointer, whose method appends and returns
// a pair.
#pragma once

#include "parts.h"

namespace cache_models::cache_by_pointer {

struct Cache {
  std::pair<Tensor, Tensor> update(const Tensor& new_k, const Tensor& new_v) {
    if (!k.defined()) {
      k = new_k;
      v = new_v;
    } else {
      k = torch::cat({k, new_k}, 2);
      v = torch::cat({v, new_v}, 2);
    }
    return {k, v};
  }

  int64_t length() const {
    return k.defined() ? k.size(2) : 0;
  }

  void reset() {
    k = Tensor();
    v = Tensor();
  }

  Tensor k, v;
};

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {}

  Tensor forward(const Tensor& x, Cache* cache = nullptr) {
    const int64_t position = cache ? cache->length() : 0;
    auto q = rotate(split(wq(x)), position);
    auto k = rotate(split(wk(x)), position);
    auto v = split(wv(x));
    if (cache) {
      std::tie(k, v) = cache->update(k, v);
    }
    if (groups > 1) {
      k = repeat_kv(k, groups);
      v = repeat_kv(v, groups);
    }
    return join(
        torch::scaled_dot_product_attention(q, k, v, {}, 0.0, position == 0));
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    for (Cache& cache : caches) {
      cache.reset();
    }
    for (const Tensor& x : steps) {
      Tensor sum = torch::zeros({});
      for (size_t i = 0; i < layers.size(); ++i) {
        sum = sum + layers[i]->forward(x, &caches[i]);
      }
      emit(sum);
    }
  }

  std::vector<std::shared_ptr<Attention>> layers = add_layers<Attention>(*this);
  std::vector<Cache> caches = std::vector<Cache>(kLayers);
};

} // namespace cache_models::cache_by_pointer
