// The steps of reference.h on the CPU kernels. Each reads its input where it
// lies and writes `out`, which is all or part of an `empty_like` and may be
// the input.
#pragma once

#include "quant/groups.h"
#include "quant/parameters.h"

namespace attnquant::detail::fused {

/// Whether the kernels can read the memory of `x`.
bool supports(const at::Tensor& x);

/// Without gaps, and with its axes in memory in the order of those of `x`.
at::Tensor empty_like(const at::Tensor& x);

/// The larger of `running`, if it is defined, and each group's magnitude.
/// Returns `running` itself, and allocates no tensor, if nothing exceeds it.
at::Tensor absmax(
    const at::Tensor& x,
    const Groups& groups,
    bool skip_nan,
    const at::Tensor& running = {});

/// `amax` comes from `absmax`.
Scales make_scales(
    const kernels::Grid& grid,
    const at::Tensor& amax,
    const at::Tensor& tensor_amax);

void quantize(
    const at::Tensor& x,
    const Groups& groups,
    const kernels::Grid& grid,
    const Scales& scales,
    const at::Tensor& out);

/// Whether each group is one run of adjacent values in `out`.
bool has_row_groups(const at::Tensor& out, const Groups& groups);

/// Finds the scales as it goes. Needs `has_row_groups`.
void quantize_rows(
    const at::Tensor& x,
    const Groups& groups,
    const kernels::Grid& grid,
    const at::Tensor& tensor_amax,
    const at::Tensor& out);

void shift(
    const at::Tensor& x,
    const Groups& groups,
    const at::Tensor& table,
    float sign,
    const at::Tensor& out);

void hadamard(const at::Tensor& x, const Groups& groups, const at::Tensor& out);

} // namespace attnquant::detail::fused
