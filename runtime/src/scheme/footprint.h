// The memory that a tensor would take if it were stored as its codes.
#pragma once

#include <attnquant/recipe.h>

#include "base/libtorch.h"

namespace attnquant::detail {

struct Footprint {
  Footprint& operator+=(const Footprint& other) {
    values += other.values;
    bits += other.bits;
    return *this;
  }

  double values = 0;
  double bits = 0;
};

/// Counts scales, zero points and static tables. What is not rounded counts at
/// the width of `dtype`, and a window of exact tokens at its widest. With a
/// `context`, the tensor is taken to be one sequence of that many tokens.
Footprint footprint(
    const Setting& setting,
    at::IntArrayRef canonical_sizes,
    at::ScalarType dtype,
    int64_t head_axes,
    std::optional<int64_t> context);

/// Fails for a `context` that no cache can have.
void check_context(std::optional<int64_t> context);

} // namespace attnquant::detail
