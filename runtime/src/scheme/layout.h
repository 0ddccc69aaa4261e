// Between the caller's order of axes and [..., token, channel].
#pragma once

#include "base/libtorch.h"

#include <string_view>

namespace attnquant::detail {

class Layout {
 public:
  /// Fails if `letters` is no layout for a tensor of this shape.
  Layout(std::string_view letters, at::IntArrayRef sizes);

  /// Sorts the axes, and leaves exactly one for tokens and one for channels.
  at::Tensor to_canonical(const at::Tensor& x) const;
  at::Tensor to_caller(const at::Tensor& y) const;

  /// A canonical view of a new tensor that is contiguous in the caller's order.
  /// Needs `only_permutes`.
  at::Tensor empty(
      at::IntArrayRef canonical_sizes, at::TensorOptions options) const;

  /// Whether `to_canonical` and `to_caller` work on any tensor of this rank.
  bool only_permutes() const {
    return canonical_sizes_.empty();
  }

  /// How many of the axes before the token axis are heads. The rest are batch.
  bool merges_axes() const {
    return !canonical_sizes_.empty();
  }
  int64_t head_axes() const {
    return head_axes_;
  }

 private:
  int64_t head_axes_ = 0;
  /// Empty if the axes are in order.
  at::DimVector order_;
  /// Both are empty if there is one token axis and one channel axis.
  at::DimVector sorted_sizes_;
  at::DimVector canonical_sizes_;
};

} // namespace attnquant::detail
