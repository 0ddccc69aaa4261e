// Cuts a strided CPU tensor into the tiles that the kernels take, in the order
// of its memory.
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "base/libtorch.h"
#include "scheme/groups.h"

#include <c10/util/FunctionRef.h>

namespace attnquant::detail {

/// The strides of a tensor without gaps whose axes lie in the order of `x`'s.
at::DimVector dense_strides(const at::Tensor& x);

/// Whether the values of `x` are adjacent along some axis.
bool has_adjacent_values(const at::Tensor& x);

kernels::Dtype kernel_dtype(at::ScalarType type);

/// How many threads are worth their cost for so many values.
int64_t tasks_for(int64_t values);

/// Runs `task(i)` for each i below `count`, on LibTorch's threads.
void run_tasks(int64_t count, c10::function_ref<void(int64_t)> task);

class Tiling {
 public:
  /// `out_strides` are dense. With `rows_are_groups`, each group is exactly one
  /// row of a tile.
  Tiling(
      const at::Tensor& in,
      at::IntArrayRef out_strides,
      const Groups& groups,
      bool rows_are_groups = false);

  /// The kernels index a table by these, which follow the tensor's memory.
  at::IntArrayRef table_strides() const {
    return table_strides_;
  }
  /// `table` if it has those strides, else a copy that has.
  at::Tensor align(const at::Tensor& table) const;

  using Visitor = c10::function_ref<void(const kernels::Tile&)>;

  /// Visits the share of one task among `tasks`. `out` may be null.
  void visit(void* out, int64_t task, int64_t tasks, Visitor visitor) const;
  void visit_in_parallel(void* out, Visitor visitor) const;

 private:
  struct Offsets {
    int64_t in = 0;
    int64_t out = 0;
    int64_t table = 0;

    void advance(const Offsets& strides, int64_t steps);
  };

  struct Axis {
    int64_t size;
    Offsets strides;
  };

  /// A regular part of the tensor. Ragged blocks make more than one.
  struct Box {
    Offsets origin;
    /// The innermost first.
    c10::SmallVector<Axis, 6> axes;

    void append(const Axis& axis);
  };

  void add_axes(size_t box, size_t first, at::IntArrayRef out_strides);
  void finish(Box& box) const;
  void visit_box(const Box& box, void* out, Visitor visitor) const;

  const at::Tensor& in_;
  const Groups& groups_;
  bool rows_are_groups_;
  /// The axes that are longer than 1, the innermost first.
  at::DimVector order_;
  at::DimVector table_strides_;
  c10::SmallVector<Box, 2> boxes_;
};

} // namespace attnquant::detail
