#pragma once

#include <attnquant/codes.h>
#include <torch/torch.h>

#include <utility>

#include "config.h"

namespace llama {

/// Stands in for the class in floats/cache.h, and keeps only the codes. The
/// scales must be static, so that they can stay in the quantizers.
class KvCache {
 public:
  KvCache(
      const Config& config,
      int64_t capacity,
      const attnquant::TensorQuantizer& k_quantizer,
      const attnquant::TensorQuantizer& v_quantizer)
      : keys_(config, capacity, k_quantizer),
        values_(config, capacity, v_quantizer) {}

  std::pair<torch::Tensor, torch::Tensor> update(
      int64_t position, const torch::Tensor& k, const torch::Tensor& v) {
    return {keys_.update(position, k), values_.update(position, v)};
  }

  size_t nbytes() const {
    return keys_.codes.nbytes() + values_.codes.nbytes();
  }

 private:
  struct Store {
    Store(
        const Config& config,
        int64_t capacity,
        const attnquant::TensorQuantizer& quantizer)
        : quantizer(quantizer) {
      // The format decides the codes' type, and how many share a byte.
      const int64_t heads = config.num_key_value_heads;
      const auto token = torch::zeros({1, heads, 1, config.head_dim});
      const auto sample = attnquant::encode(quantizer, token).codes;
      codes = sample.new_empty({1, heads, capacity, sample.size(3)});
    }

    torch::Tensor update(int64_t position, const torch::Tensor& x) {
      const int64_t count = x.size(2), end = position + count;
      codes.narrow(2, position, count)
          .copy_(attnquant::encode(quantizer, x).codes);
      return attnquant::decode(quantizer, {.codes = codes.narrow(2, 0, end)});
    }

    attnquant::TensorQuantizer quantizer;
    torch::Tensor codes;
  };

  Store keys_;
  Store values_;
};

} // namespace llama
