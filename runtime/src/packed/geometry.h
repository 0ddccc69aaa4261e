// Which token of which line each offset of a storage stands for.
#pragma once

#include "base/libtorch.h"

namespace attnquant::detail::packed {

using Offsets = c10::SmallVector<int64_t, 32>;

/// Those of all indices, with the last axis running fastest. `strides` may have
/// more axes than `sizes`.
Offsets offsets_of(
    at::IntArrayRef sizes, at::IntArrayRef strides, int64_t base = 0);

/// Each index along a tensor's other axes is a plane.
struct Axes {
  static constexpr int64_t kNone = -1;

  int64_t tokens_of(at::IntArrayRef sizes) const {
    return token == kNone ? 1 : sizes[token];
  }
  /// Of each plane's first value.
  Offsets planes_of(
      at::IntArrayRef sizes, at::IntArrayRef strides, int64_t base = 0) const;

  /// With kNone, a plane is a single token.
  int64_t token;
  int64_t channel;
};

struct Place {
  int64_t plane;
  int64_t token;
};

using Places = c10::SmallVector<Place, 16>;

/// A storage without gaps, of which two axes are known.
struct Geometry {
  /// The shape of a buffer shows only in the strides of its views. `slot` is
  /// one that has these axes, and `root` one that it was made from.
  static std::optional<Geometry> deduce(
      const at::Tensor& slot,
      Axes axes,
      at::IntArrayRef root_sizes,
      at::IntArrayRef root_strides);

  /// Only an axis with several tokens counts. Empty if there are no channels.
  std::optional<Axes> axes_of(const at::Tensor& view) const;
  /// Empty unless each plane of `view` lies within one of these.
  std::optional<Places> locate(const at::Tensor& view, Axes axes) const;

  /// That of any value.
  int64_t plane_at(int64_t offset) const;
  /// Of each plane's first value.
  int64_t offset_of(int64_t plane) const;

  int64_t planes;
  int64_t tokens;
  /// For a single token, only a sign of which axis is meant, or 0.
  int64_t token_stride;
  int64_t channels;
  int64_t channel_stride;
};

} // namespace attnquant::detail::packed
