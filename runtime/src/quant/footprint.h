// The memory that a tensor would take if it were stored as its codes.
#pragma once

#include <attnquant/recipe.h>

#include "libtorch.h"

namespace attnquant::detail {

struct Footprint {
  double values = 0;
  double bits = 0;
};

/// Counts scales, zero points and biases. What is not rounded counts at the
/// width of `dtype`, and a window of exact tokens at its widest.
Footprint footprint(
    const Setting& setting,
    at::IntArrayRef canonical_sizes,
    at::ScalarType dtype,
    int64_t head_axes);

} // namespace attnquant::detail
