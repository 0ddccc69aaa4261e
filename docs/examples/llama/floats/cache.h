#pragma once

#include <torch/torch.h>

#include <utility>

#include "config.h"

namespace llama {

/// One layer's keys and values, as [batch, head, token, channel].
class KvCache {
 public:
  KvCache(const Config& config, int64_t capacity, int64_t batch = 1)
      : keys_(
            torch::empty(
                {batch,
                 config.num_key_value_heads,
                 capacity,
                 config.head_dim})),
        values_(torch::empty_like(keys_)) {}

  /// Writes the new tokens at `position`, and returns all up to the last one.
  std::pair<torch::Tensor, torch::Tensor> update(
      int64_t position, const torch::Tensor& k, const torch::Tensor& v) {
    const int64_t count = k.size(2), end = position + count;
    keys_.narrow(2, position, count).copy_(k);
    values_.narrow(2, position, count).copy_(v);
    return {keys_.narrow(2, 0, end), values_.narrow(2, 0, end)};
  }

 private:
  torch::Tensor keys_;
  torch::Tensor values_;
};

} // namespace llama
