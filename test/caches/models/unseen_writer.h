// Caches that the test also writes to, from a source that the tool never reads.
#pragma once

#include "parts.h"

namespace cache_models::unseen_writer {

struct Grown : Projections, OpenCache {
  Grown() : Projections(kKvHeads, kKvHeads) {}

  void reset() {
    length = 0;
  }

  Tensor forward(const Tensor& x) {
    auto k = split(wk(x)), v = split(wv(x));
    keys = length == 0 ? k : torch::cat({keys, k}, 2);
    values = length == 0 ? v : torch::cat({values, v}, 2);
    length += x.size(1);
    return join(
        at::scaled_dot_product_attention(
            split(wq(x)), keys, values, causal(x.size(1), length)));
  }
};

struct Preallocated : Projections, OpenCache {
  Preallocated() : Projections(kKvHeads, kKvHeads) {}

  void reset() {
    keys = torch::zeros({kBatch, kv_heads, kCapacity, channels});
    values = torch::zeros_like(keys);
    length = 0;
  }

  Tensor forward(const Tensor& x) {
    const auto rows = torch::arange(length, length + x.size(1));
    keys.index_copy_(2, rows, split(wk(x)));
    values.index_copy_(2, rows, split(wv(x)));
    length += x.size(1);
    return join(
        at::scaled_dot_product_attention(
            split(wq(x)),
            keys.narrow(2, 0, length),
            values.narrow(2, 0, length),
            causal(x.size(1), length)));
  }
};

} // namespace cache_models::unseen_writer
