// Two local vectors, which a lambda captures.
#pragma once

#include "parts.h"

namespace cache_models::captured_vectors {

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    std::vector<Tensor> keys(1), values(1);
    auto attend = [&](const Tensor& x, size_t layer, bool is_prefill) {
      auto q = weights->split(weights->wq(x));
      auto k = weights->split(weights->wk(x));
      auto v = weights->split(weights->wv(x));
      if (is_prefill) {
        keys[layer] = k;
        values[layer] = v;
      } else {
        keys[layer] = at::cat({keys[layer], k}, 2);
        values[layer] = at::cat({values[layer], v}, 2);
      }
      return join(
          at::scaled_dot_product_attention(
              q, keys[layer], values[layer], {}, 0.0, is_prefill));
    };
    for (size_t step = 0; step < steps.size(); ++step) {
      emit(attend(steps[step], 0, step == 0));
    }
  }

  std::shared_ptr<Projections> weights =
      register_module("weights", std::make_shared<Projections>());
};

} // namespace cache_models::captured_vectors
