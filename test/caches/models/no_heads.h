// Two plain members, with no axis for heads.
#pragma once

#include "parts.h"

namespace cache_models::no_heads {

struct Attention : Projections {
  Attention() : Projections(1, 1) {}

  void reset() {
    keys = Tensor();
    values = Tensor();
  }

  Tensor forward(const Tensor& x) {
    auto q = wq(x), k = wk(x), v = wv(x);
    if (!keys.defined()) {
      keys = k;
      values = v;
    } else {
      keys = torch::cat({keys, k}, 1);
      values = torch::cat({values, v}, 1);
    }
    auto scores = torch::matmul(q, keys.transpose(1, 2)) * scale;
    scores = scores + causal(x.size(1), keys.size(1));
    return torch::matmul(torch::softmax(scores, -1), values);
  }

  Tensor keys, values;
};

using Model = OneLayer<Attention>;

} // namespace cache_models::no_heads
