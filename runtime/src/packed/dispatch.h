// What the layers above need of packed tensors.
#pragma once

#include "base/libtorch.h"

namespace attnquant::detail::packed {

/// Whether this process can hold packed tensors. The first call takes the
/// dispatch key, or warns of why it cannot.
bool is_available();

/// Lets operators reach `x`, if it is a view from before its buffer was packed.
void join_if_packed(const at::Tensor& x);

/// Puts a clone of `buffer` back, and encodes none of it. If this returns
/// false, both are ordinary, and that is still to do.
bool restore(const at::Tensor& buffer, const at::Tensor& clone);

} // namespace attnquant::detail::packed
