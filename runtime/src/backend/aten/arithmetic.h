// The arithmetic of each format, in ATen operators.
#pragma once

#include "backend/backend.h"

namespace attnquant::detail {

/// A true division. With a scalar, CUDA would multiply by its reciprocal.
at::Tensor divide(const at::Tensor& x, double divisor);

/// The table on the device of `x`.
at::Tensor beside(const at::Tensor& x, const at::Tensor& table);

/// (a + b) / 2, also where that sum would overflow.
at::Tensor middle(const at::Tensor& a, const at::Tensor& b);

/// Like `to`, but a finite value past the range of float16 saturates.
at::Tensor narrowed(const at::Tensor& x, at::ScalarType type);

/// Each group's value of largest magnitude, or of two the negative one. NaN is
/// skipped.
at::Tensor signed_extreme(const at::Tensor& x, const Groups& groups);

/// Only NVFP4 reads `tensor_scale`.
Scales scales_for_range(
    const Grid& grid, const at::Tensor& amax, const at::Tensor& tensor_scale);
/// torch.ao's, from each group's extremes.
Scales scales_for_extremes(
    const Grid& grid, const at::Tensor& min, const at::Tensor& max);
/// For Rounding::kLevels.
Scales fit_levels(const Grid& grid, const at::Tensor& x, const Groups& groups);
Scales affine_scales(const at::Tensor& scale, const at::Tensor& zero_point);

/// `Scales::from_grid` for `Scales::stored`.
at::Tensor factor_of(
    const Grid& grid, const at::Tensor& stored, const at::Tensor& tensor_scale);

// The two halves of rounding, in float32. The second overwrites `points`.
at::Tensor to_grid(
    const at::Tensor& input,
    const Groups& groups,
    const Grid& grid,
    const Scales& scales);
at::Tensor from_grid(
    const at::Tensor& points,
    const Groups& groups,
    const Grid& grid,
    const Scales& scales);

/// Waits for the flag's device. False where the host cannot wait. An assertion
/// on the device would spare the wait, but ruins a CUDA context.
bool holds(const at::Tensor& flag);
void refuse_if(const at::Tensor& is_wrong, const char* message);

} // namespace attnquant::detail
