// An optional list, as for Python. Heads are folded into the batch after the
// cache.
#pragma once

#include "parts.h"

namespace cache_models::folded_after_cache {

using Past = std::optional<std::vector<Tensor>>;

struct Attention : Projections {
  std::tuple<Tensor, Past> forward(const Tensor& x, Past past) {
    const auto B = x.size(0), T = x.size(1);
    auto q = split(wq(x)), k = split(wk(x)), v = split(wv(x));
    if (past) {
      k = at::cat({past.value()[0], k}, 2);
      v = at::cat({past.value()[1], v}, 2);
    }
    Past present = std::vector<Tensor>{k, v};
    const auto length = k.size(2);
    q = q.reshape({B * heads, T, channels}) * scale;
    k = k.reshape({B * heads, length, channels});
    v = v.reshape({B * heads, length, channels});
    auto scores = at::bmm(q, k.transpose(1, 2));
    auto probs = (scores + causal(T, length)).softmax(-1);
    return {join(probs.bmm(v).view({B, heads, T, channels})), present};
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    Past past;
    for (const Tensor& x : steps) {
      Tensor y;
      std::tie(y, past) = layer->forward(x, past);
      emit(y);
    }
  }

  std::shared_ptr<Attention> layer =
      register_module("layer", std::make_shared<Attention>());
};

} // namespace cache_models::folded_after_cache
