// The back end of the SIMD kernels. Each step reads its input where it lies.
#pragma once

#include "backend/backend.h"
#include "backend/cpu/kernels/kernels.h"

namespace attnquant::detail {

class CpuBackend final : public Backend {
 public:
  /// Without gaps, and with its axes in memory in the order of those of `x`.
  at::Tensor make_output(
      const at::Tensor& x, const at::Tensor& offered) const override;
  void hadamard(const at::Tensor& x, const Groups& groups, at::Tensor& out)
      const override;
  void shift(
      const at::Tensor& x,
      const Groups& groups,
      const at::Tensor& table,
      float sign,
      at::Tensor& out) const override;
  at::Tensor absmax(
      const at::Tensor& x,
      const Groups& groups,
      bool skip_nan,
      const at::Tensor& running) const override;
  Scales make_scales(
      const Grid& grid,
      const at::Tensor& amax,
      const at::Tensor& tensor_scale) const override;
  void quantize(
      const at::Tensor& x,
      const Groups& groups,
      const Grid& grid,
      const Scales& scales,
      at::Tensor& out) const override;
  bool measure_and_quantize(
      const at::Tensor& x,
      const Groups& groups,
      const Grid& grid,
      const at::Tensor& tensor_scale,
      const at::Tensor& out) const override;
  void keep_exact(
      const ExactTable& table,
      const at::Tensor& x,
      const at::Tensor& is_real,
      int64_t position) const override;
  RowOutcome run_rows(
      const RowWork& work, const RowOperands& tensors) const override;
  at::Tensor attend(
      const AttentionWork& work,
      const Cached& keys,
      const Cached& values) const override;
};

/// Of a float32 on the CPU. 0 if it is undefined.
float value_of(const at::Tensor& scalar);

/// For a tensor that broadcasts against one of `rank`.
inline int64_t broadcast_stride(
    at::IntArrayRef sizes,
    at::IntArrayRef strides,
    int64_t axis,
    int64_t rank) {
  const int64_t own = axis - rank + std::ssize(sizes);
  return own < 0 || sizes[own] == 1 ? 0 : strides[own];
}

kernels::RowFormat row_format(
    const RowWork& work, at::ScalarType dtype, int64_t channels);

} // namespace attnquant::detail
