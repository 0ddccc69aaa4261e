// Members that grow by cat, and are cut to the latest tokens.
#pragma once

#include "parts.h"

namespace cache_models::sliding_window {

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {}

  void reset() {
    keys.reset();
    values.reset();
  }

  Tensor forward(const Tensor& x) {
    auto q = split(wq(x)), k = split(wk(x)), v = split(wv(x));
    if (keys.defined()) {
      k = torch::cat({keys, k}, 2);
      v = torch::cat({values, v}, 2);
    }
    if (k.size(2) > window) {
      k = k.slice(2, -window);
      v = v.slice(2, -window);
    }
    keys = k.detach();
    values = v.detach();
    return join(
        at::scaled_dot_product_attention(
            q, k, v, {}, 0.0, x.size(1) > 1, scale, /*enable_gqa=*/true));
  }

  Tensor keys, values;
  int64_t window = kTightCapacity;
};

using Model = OneLayer<Attention>;

} // namespace cache_models::sliding_window
