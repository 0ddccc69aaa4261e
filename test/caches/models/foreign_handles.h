// Tensors on the heap, behind the untyped handles of another language.
#pragma once

#include "parts.h"

namespace cache_models::foreign_handles {

struct Result {
  Tensor y;
  void* k;
  void* v;
};

inline Tensor& from_handle(void* handle) {
  return *static_cast<Tensor*>(handle);
}

struct Attention : Projections {
  Result forward(const Tensor& x, void* past_k, void* past_v) {
    auto q = split(wq(x)), k = split(wk(x)), v = split(wv(x));
    const bool is_prefill = past_k == nullptr;
    if (!is_prefill) {
      k = at::cat({from_handle(past_k), k}, 2);
      v = at::cat({from_handle(past_v), v}, 2);
    }
    auto y = at::scaled_dot_product_attention(q, k, v, {}, 0.0, is_prefill);
    return {join(y), new Tensor(k), new Tensor(v)};
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    std::unique_ptr<Tensor> k, v;
    for (const Tensor& x : steps) {
      const Result result = layer->forward(x, k.get(), v.get());
      k.reset(static_cast<Tensor*>(result.k));
      v.reset(static_cast<Tensor*>(result.v));
      emit(result.y);
    }
  }

  std::shared_ptr<Attention> layer =
      register_module("layer", std::make_shared<Attention>());
};

} // namespace cache_models::foreign_handles
