// A pool of blocks for one sequence, written through a slot mapping and
// gathered by a block table.
#pragma once

#include "parts.h"

namespace cache_models::paged_blocks {

constexpr int64_t kBlock = 16, kBlocks = kCapacity / kBlock;

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {}

  void reset() {
    length = 0;
  }

  Tensor gather(const Tensor& pool) const {
    std::vector<Tensor> pages;
    for (int64_t at = 0; at < length; at += kBlock) {
      const auto page = table[at / kBlock].item<int64_t>();
      pages.push_back(pool[page].narrow(0, 0, std::min(kBlock, length - at)));
    }
    return torch::cat(pages, 0).unsqueeze(0).permute({0, 2, 1, 3});
  }

  Tensor forward(const Tensor& batch) {
    const auto x = batch.narrow(0, 0, 1);
    const auto T = x.size(1);
    const auto positions = torch::arange(length, length + T);
    const auto slots = table.index({positions.floor_divide(kBlock)}) * kBlock +
                       positions % kBlock;
    keys.view({-1, kv_heads, channels})
        .index_copy_(0, slots, wk(x).view({T, kv_heads, channels}));
    values.view({-1, kv_heads, channels})
        .index_copy_(0, slots, wv(x).view({T, kv_heads, channels}));
    length += T;
    auto k = repeat_kv(gather(keys), groups);
    auto v = repeat_kv(gather(values), groups);
    return join(
        at::scaled_dot_product_attention(split(wq(x)), k, v, {}, 0.0, T > 1));
  }

  Tensor table = torch::arange(kBlocks).flip(0);
  Tensor keys = torch::zeros({kBlocks, kBlock, kKvHeads, kChannels});
  Tensor values = torch::zeros({kBlocks, kBlock, kKvHeads, kChannels});
  int64_t length = 0;
};

using Model = OneLayer<Attention>;

} // namespace cache_models::paged_blocks
