#pragma once

#include <attnquant/kv_cache.h>
#include <torch/torch.h>

namespace llama {

/// Stands in for the Llama example's cache class. decode.cmake edits the model
/// to call `attend`.
class KvCache {
 public:
  /// The quantizers get the names that the rewrite gives, so that recipes and
  /// state files fit both.
  KvCache(torch::nn::Module& attention, int64_t capacity)
      : q_quantizer_(attention, "q_bmm_quantizer"),
        k_quantizer_(attention, "k_bmm_quantizer"),
        v_quantizer_(attention, "v_bmm_quantizer"),
        cache_(k_quantizer_, v_quantizer_) {
    cache_.reserve(capacity);
  }

  /// Writes the new tokens at `position`.
  void update(
      int64_t position, const torch::Tensor& k, const torch::Tensor& v) {
    cache_.crop(position);
    cache_.append(k, v);
  }

  torch::Tensor attend(const torch::Tensor& q) const {
    return cache_.attend(q_quantizer_(q));
  }

 private:
  attnquant::TensorQuantizer q_quantizer_;
  attnquant::TensorQuantizer k_quantizer_;
  attnquant::TensorQuantizer v_quantizer_;
  attnquant::KvCache cache_;
};

} // namespace llama
