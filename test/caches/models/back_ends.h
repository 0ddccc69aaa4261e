// Two vectors by layer in the model, allocated without being cleared. SDPA,
// two products or a kernel reads them.
#pragma once

#include "parts.h"

namespace cache_models::back_ends {

enum class BackEnd { kSdpa, kEager, kKernel };

/// One query for each head, on raw memory.
inline Tensor decode_kernel(
    const Tensor& q, const Tensor& k, const Tensor& v, double scale) {
  auto y = torch::zeros(q.sizes());
  const auto groups = q.size(1) / k.size(1);
  for (int64_t b = 0; b < q.size(0); ++b) {
    for (int64_t h = 0; h < q.size(1); ++h) {
      const auto offset = b * k.stride(0) + h / groups * k.stride(1);
      const float* query =
          q.data_ptr<float>() + b * q.stride(0) + h * q.stride(1);
      const float* key = k.data_ptr<float>() + offset;
      const float* value = v.data_ptr<float>() + offset;
      float* out = y.data_ptr<float>() + b * y.stride(0) + h * y.stride(1);
      double total = 0;
      for (int64_t t = 0; t < k.size(2); ++t) {
        const double weight = std::exp(
            scale * std::inner_product(query, query + kChannels, key, 0.0));
        total += weight;
        for (int64_t d = 0; d < kChannels; ++d) {
          out[d] += weight / total * (value[d] - out[d]);
        }
        key += k.stride(2);
        value += v.stride(2);
      }
    }
  }
  return y;
}

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {}

  Tensor forward(
      const Tensor& x,
      Tensor& keys,
      Tensor& values,
      int64_t start,
      BackEnd back_end) {
    const auto B = x.size(0), T = x.size(1);
    auto q = split(wq(x));
    auto new_k = wk(x).view({B, T, kv_heads, channels});
    auto new_v = wv(x).view({B, T, kv_heads, channels});
    keys.narrow(0, 0, B).narrow(2, start, T).copy_(new_k.transpose(1, 2));
    values.narrow(0, 0, B).narrow(2, start, T).copy_(new_v.transpose(1, 2));
    auto k = keys.narrow(0, 0, B).narrow(2, 0, start + T);
    auto v = values.narrow(0, 0, B).narrow(2, 0, start + T);
    if (T == 1 && back_end == BackEnd::kKernel) {
      return join(decode_kernel(q, k, v, scale));
    }
    if (T == 1 && back_end == BackEnd::kSdpa) {
      return join(
          at::scaled_dot_product_attention(
              q, k, v, {}, 0.0, false, scale, /*enable_gqa=*/true));
    }
    k = repeat_kv(k, groups);
    v = repeat_kv(v, groups);
    if (back_end != BackEnd::kEager) {
      return join(at::scaled_dot_product_attention(q, k, v, {}, 0.0, true));
    }
    auto scores = torch::matmul(q, k.transpose(-2, -1)) * scale;
    return join(torch::matmul((scores + causal(T, start + T)).softmax(-1), v));
  }
};

struct Model : Generator {
  explicit Model(BackEnd back_end) : back_end(back_end) {
    for (int64_t i = 0; i < kLayers; ++i) {
      keys.push_back(
          torch::empty({kBatch + 1, kKvHeads, kCapacity, kChannels}));
      values.push_back(torch::empty_like(keys.back()));
    }
  }

  void generate(const Steps& steps, const Emit& emit) override {
    int64_t position = 0;
    for (const Tensor& x : steps) {
      Tensor sum = torch::zeros({});
      for (size_t i = 0; i < layers.size(); ++i) {
        sum =
            sum + layers[i]->forward(x, keys[i], values[i], position, back_end);
      }
      position += x.size(1);
      emit(sum);
    }
  }

  BackEnd back_end;
  std::vector<std::shared_ptr<Attention>> layers = add_layers<Attention>(*this);
  std::vector<Tensor> keys, values;
};

} // namespace cache_models::back_ends
