// A pool of slots for one sequence, written and gathered a token at a time.
#pragma once

#include "parts.h"

namespace cache_models::paged_slots {

class Pool {
 public:
  void write(const std::vector<int64_t>& slots, Tensor k, Tensor v) {
    for (int64_t i = 0; i < std::ssize(slots); ++i) {
      keys_[slots[i]] = k[i];
      values_[slots[i]] = v[i];
    }
  }

  std::tuple<Tensor, Tensor> gather(const std::vector<int64_t>& slots) const {
    std::vector<Tensor> keys, values;
    for (const int64_t slot : slots) {
      keys.push_back(keys_[slot]);
      values.push_back(values_[slot]);
    }
    return {torch::stack(keys), torch::stack(values)};
  }

 private:
  Tensor keys_ = torch::empty({kCapacity, kKvHeads, kChannels});
  Tensor values_ = torch::empty({kCapacity, kKvHeads, kChannels});
};

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {}

  void reset() {
    slots.clear();
  }

  Tensor forward(const Tensor& batch) {
    const auto x = batch[0];
    const auto T = x.size(0);
    std::vector<int64_t> fresh;
    for (int64_t i = 0; i < T; ++i) {
      fresh.push_back(std::ssize(slots) * 5 % kCapacity);
      slots.push_back(fresh.back());
    }
    auto q = wq(x).view({T, heads, channels});
    pool.write(
        fresh,
        wk(x).view({T, kv_heads, channels}),
        wv(x).view({T, kv_heads, channels}));
    auto [k, v] = pool.gather(slots);
    k = k.repeat_interleave(groups, -2).to(torch::kFloat);
    v = v.repeat_interleave(groups, -2).to(torch::kFloat);
    auto scores = torch::einsum("qhd,khd->hqk", {q, k}) * scale;
    auto weights = (scores + causal(T, k.size(0))).softmax(-1);
    return torch::einsum("hqk,khd->qhd", {weights, v}).flatten(1);
  }

  Pool pool;
  std::vector<int64_t> slots;
};

using Model = OneLayer<Attention>;

} // namespace cache_models::paged_slots
