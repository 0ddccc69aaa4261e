// Packed tensors look like floats, and hold codes. Quantizers that are
// Placement::kPacked make them.
#pragma once

#include <attnquant/api.h>

#include <ATen/core/Tensor.h>

#include <utility>

namespace attnquant {
namespace detail {
ATTNQUANT_API void make_packable(const at::Tensor& buffer);
} // namespace detail

/// Gives back `buffer`, which holds codes once packed tokens are written to it.
/// Does nothing while no quantizer packs.
template <typename Buffer>
Buffer packable(Buffer&& buffer) {
  detail::make_packable(buffer);
  return std::forward<Buffer>(buffer);
}

/// An ordinary tensor with the same values: a copy of a packed one, and any
/// other itself.
ATTNQUANT_API at::Tensor unpack(const at::Tensor& tensor);

} // namespace attnquant
