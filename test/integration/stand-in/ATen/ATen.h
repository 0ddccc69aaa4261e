#pragma once

#include <ATen/core/Tensor.h>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace at {

inline Tensor matmul(const Tensor& self, const Tensor& other) {
  return {self.quantized + other.quantized};
}

inline Tensor scaled_dot_product_attention(
    const Tensor& query, const Tensor& key, const Tensor& value) {
  return {query.quantized + key.quantized + value.quantized};
}

Tensor operator+(const Tensor& self, const Tensor& other);
Tensor operator*(const Tensor& self, const Tensor& other);
Tensor operator*(const Tensor& self, double other);
Tensor gelu(const Tensor& self);

} // namespace at
