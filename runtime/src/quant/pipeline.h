// Runs each step of a quantizer on the CPU kernels or on ATen operators.
#pragma once

#include "quant/fused.h"
#include "quant/reference.h"

namespace attnquant::detail {

/// The value on its way through the steps. On the kernels, the first step
/// writes the output and the others work there in place.
class Pipeline {
 public:
  /// The kernels write to `destination`, if it is defined.
  explicit Pipeline(const at::Tensor& x, const at::Tensor& destination = {})
      : input_(x), value_(&x), is_fused_(fused::supports(x)) {
    if (is_fused_) {
      output_ = destination.defined() ? destination : fused::empty_like(x);
    }
  }

  const at::Tensor& value() const {
    return *value_;
  }

  at::Tensor take_result() {
    if (is_fused_ || !input_.is_non_overlapping_and_dense() ||
        output_.strides() == input_.strides()) {
      return std::move(output_);
    }
    // A view that was valid on the input stays valid.
    return at::empty_like(input_).copy_(output_);
  }

  void rotate(const Rotation& rotation) {
    const Groups groups = Groups::of_rotation(rotation, input_.sizes());
    if (is_fused_) {
      fused::hadamard(value(), groups, output_);
    } else {
      output_ = reference::hadamard(value(), groups);
    }
    value_ = &output_;
  }

  void shift(const Groups& groups, const at::Tensor& table, float sign) {
    if (is_fused_) {
      fused::shift(value(), groups, table, sign, output_);
    } else {
      output_ = reference::shift(value(), groups, table, sign);
    }
    value_ = &output_;
  }

  at::Tensor absmax(const Groups& groups, bool skip_nan) const {
    return is_fused_ ? fused::absmax(value(), groups, skip_nan)
                     : reference::absmax(value(), groups, skip_nan);
  }

  Scales make_scales(
      const kernels::Grid& grid,
      const at::Tensor& amax,
      const at::Tensor& tensor_amax) const {
    return is_fused_ ? fused::make_scales(grid, amax, tensor_amax)
                     : reference::make_scales(grid, amax, tensor_amax);
  }

  void quantize(
      const Groups& groups, const kernels::Grid& grid, const Scales& scales) {
    if (is_fused_) {
      fused::quantize(value(), groups, grid, scales, output_);
    } else {
      output_ = reference::quantize(value(), groups, grid, scales);
    }
    value_ = &output_;
  }

  /// Finds the scales and rounds in one pass, if a kernel can.
  bool try_quantize_rows(
      const Groups& groups,
      const kernels::Grid& grid,
      const at::Tensor& tensor_amax) {
    if (!is_fused_ || !fused::has_row_groups(output_, groups)) {
      return false;
    }
    fused::quantize_rows(value(), groups, grid, tensor_amax, output_);
    value_ = &output_;
    return true;
  }

 private:
  const at::Tensor& input_;
  const at::Tensor* value_;
  at::Tensor output_;
  bool is_fused_;
};

} // namespace attnquant::detail
