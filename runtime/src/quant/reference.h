// The arithmetic in ATen operators. It serves every device but the CPU, never
// reads a value back to the host, and is the oracle for the kernels.
#pragma once

#include "quant/groups.h"
#include "quant/parameters.h"

namespace attnquant::detail::reference {

/// A true division. With a scalar, CUDA would multiply by its reciprocal.
at::Tensor divide(const at::Tensor& x, double divisor);

/// The table on the device of `x`.
at::Tensor beside(const at::Tensor& x, const at::Tensor& table);

at::Tensor absmax(const at::Tensor& x, const Groups& groups, bool skip_nan);

/// Each group's value of largest magnitude, or of two the negative one. NaN is
/// skipped.
at::Tensor signed_extreme(const at::Tensor& x, const Groups& groups);

/// Saturates, and stays float32.
at::Tensor round_to_float16(const at::Tensor& magnitude);

/// For NVFP4, an undefined `tensor_amax` means the largest of `amax`.
Scales make_scales(
    const kernels::Grid& grid,
    const at::Tensor& amax,
    const at::Tensor& tensor_amax);
Scales affine_scales(const Statistics& statistics);

// The two levels of NVFP4's scale, and the step that they make.
at::Tensor tensor_scale(
    const kernels::Grid& grid, const at::Tensor& tensor_amax);
at::Tensor block_scale(
    const kernels::Grid& grid,
    const at::Tensor& amax,
    const at::Tensor& tensor_scale);
at::Tensor two_level_step(
    const at::Tensor& block_scale, const at::Tensor& tensor_scale);

// The two halves of `quantize`, in float32. The second overwrites `points`.
at::Tensor to_grid(
    const at::Tensor& input,
    const Groups& groups,
    const kernels::Grid& grid,
    const Scales& scales);
at::Tensor from_grid(
    const at::Tensor& points,
    const Groups& groups,
    const kernels::Grid& grid,
    const Scales& scales);

at::Tensor quantize(
    const at::Tensor& x,
    const Groups& groups,
    const kernels::Grid& grid,
    const Scales& scales);

/// Adds `sign` times the table, and rounds to the dtype of `x`.
at::Tensor shift(
    const at::Tensor& x,
    const Groups& groups,
    const at::Tensor& table,
    float sign);

at::Tensor hadamard(const at::Tensor& x, const Groups& groups);

} // namespace attnquant::detail::reference
