// Cross-attention: one method makes the keys and values, once, and another
// reads them. The prompt stands for the encoder's output.
#pragma once

#include "parts.h"

namespace cache_models::encoder_memory {

struct Memory {
  Tensor k, v;
};

struct Attention : Projections {
  Memory project(const Tensor& encoded) {
    return {split(wk(encoded)), split(wv(encoded))};
  }

  Tensor forward(const Tensor& x, const Memory& memory) {
    return join(
        at::scaled_dot_product_attention(split(wq(x)), memory.k, memory.v));
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    const Memory memory = layer->project(steps.front());
    for (const Tensor& x : steps) {
      emit(layer->forward(x, memory));
    }
  }

  std::shared_ptr<Attention> layer =
      register_module("layer", std::make_shared<Attention>());
};

} // namespace cache_models::encoder_memory
