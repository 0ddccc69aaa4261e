// An optional list, as for Python. Heads are folded into the batch, keys are
// stored transposed, and baddbmm adds a position bias.
#pragma once

#include "parts.h"

namespace cache_models::transposed_keys {

using Past = std::optional<std::vector<Tensor>>;

struct Attention : Projections {
  std::tuple<Tensor, Past> forward(const Tensor& x, const Past& past) {
    const auto B = x.size(0), T = x.size(1);
    auto q = split(wq(x)).reshape({B * heads, T, channels});
    auto k = wk(x)
                 .view({B, T, heads, channels})
                 .permute({0, 2, 3, 1})
                 .reshape({B * heads, channels, T});
    auto v = split(wv(x)).reshape({B * heads, T, channels});
    if (past) {
      k = at::cat({(*past)[0], k}, 2);
      v = at::cat({(*past)[1], v}, 1);
    }
    const auto length = k.size(2);
    auto slopes = torch::logspace(-1, -3, heads).repeat({B}).view({-1, 1, 1});
    auto alibi = slopes * torch::arange(length);
    auto scores = alibi.baddbmm(q, k, 1.0, scale);
    auto probs = (scores + causal(T, length)).softmax(-1);
    auto y = probs.bmm(v).view({B, heads, T, channels});
    return {join(y), std::vector<Tensor>{k, v}};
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

} // namespace cache_models::transposed_keys
