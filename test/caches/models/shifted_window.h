// Members that hold a window of tokens, and shift left when it overflows.
#pragma once

#include "parts.h"

namespace cache_models::shifted_window {

struct Attention : Projections {
  void reset() {
    keys = Tensor();
    values = Tensor();
    length = 0;
  }

  Tensor forward(const Tensor& x) {
    const auto B = x.size(0), T = x.size(1);
    auto q = split(wq(x)), k = split(wk(x)), v = split(wv(x));
    if (!keys.defined()) {
      keys = torch::zeros({B, heads, window, channels}, x.options());
      values = torch::zeros_like(keys);
    }
    const Slice all;
    if (const int64_t excess = length + T - window; excess > 0) {
      keys.index_put_(
          {all, all, Slice(None, -excess)},
          keys.index({all, all, Slice(excess, None)}).clone());
      values.index_put_(
          {all, all, Slice(None, -excess)},
          values.index({all, all, Slice(excess, None)}).clone());
      length -= excess;
    }
    keys.index_put_({all, all, Slice(length, length + T)}, k);
    values.index_put_({all, all, Slice(length, length + T)}, v);
    length += T;
    k = keys.index({all, all, Slice(None, length)});
    v = values.index({all, all, Slice(None, length)});
    auto scores = q.matmul(k.transpose(2, 3)) * scale;
    return join((scores + causal(T, length)).softmax(-1).matmul(v));
  }

  Tensor keys, values;
  int64_t window = kTightCapacity, length = 0;
};

using Model = OneLayer<Attention>;

} // namespace cache_models::shifted_window
