// The operators that work on codes. Each takes the arguments of its schema, of
// which none needs a gradient, and gives an undefined tensor if it declines.
// The operator then runs on floats, and also reports any mistake in its call.
#pragma once

#include "base/libtorch.h"

namespace attnquant::detail::packed {

using Arguments = c10::ArrayRef<c10::IValue>;

/// Tokens along one axis, in runs.
struct Selection {
  struct Run {
    /// In the tensor, and in the list of indices.
    int64_t index;
    int64_t place;
    int64_t count;
  };

  /// Empty unless `indices` is a vector of integers within the axis.
  static std::optional<Selection> of(
      const at::Tensor& x, int64_t axis, const at::Tensor& indices);
  /// For the list that `index` and `index_put_` take, if it has one such.
  static std::optional<Selection> of(
      const at::Tensor& x, const c10::IValue& indices);

  int64_t axis;
  int64_t count;
  c10::SmallVector<Run, 8> runs;
};

// These give new tensors that share the codes of their arguments.
at::Tensor clone_codes(Arguments arguments);
at::Tensor convert_codes(Arguments arguments);
at::Tensor repeat_codes(Arguments arguments);
at::Tensor multiply_codes(Arguments arguments);
at::Tensor divide_codes(Arguments arguments);
at::Tensor cat_codes(Arguments arguments);
at::Tensor stack_codes(Arguments arguments);
at::Tensor index_select_codes(Arguments arguments);
at::Tensor index_codes(Arguments arguments);

// These write in place.
at::Tensor copy_codes(Arguments arguments);
at::Tensor fill_codes(Arguments arguments);
at::Tensor multiply_codes_in_place(Arguments arguments);
at::Tensor divide_codes_in_place(Arguments arguments);
at::Tensor index_copy_codes(Arguments arguments);
at::Tensor index_put_codes(Arguments arguments);

/// Remembers the shape of a buffer that is about to be written.
void note_root(const at::Tensor& buffer);

// These run the kernel.
at::Tensor matmul_codes(Arguments arguments);
at::Tensor mm_codes(Arguments arguments);
at::Tensor mv_codes(Arguments arguments);
at::Tensor addmm_codes(Arguments arguments);
at::Tensor bmm_codes(Arguments arguments);
at::Tensor baddbmm_codes(Arguments arguments);
at::Tensor attend_codes(Arguments arguments);

} // namespace attnquant::detail::packed
