#include "backend/cpu/tiling.h"

#include <algorithm>

namespace attnquant::detail {
namespace {

constexpr int64_t kValuesPerTask = 1 << 16;

} // namespace

kernels::Dtype kernel_dtype(at::ScalarType type) {
  if (type == at::kFloat) {
    return kernels::Dtype::kFloat32;
  }
  return type == at::kHalf ? kernels::Dtype::kFloat16
                           : kernels::Dtype::kBFloat16;
}

int64_t tasks_for(int64_t values) {
  const int64_t worthwhile = values / kValuesPerTask;
  if (worthwhile < 2 || at::in_parallel_region()) {
    return 1;
  }
  return std::min<int64_t>(worthwhile, at::get_num_threads());
}

at::DimVector dense_strides(const at::Tensor& x) {
  if (x.is_non_overlapping_and_dense()) {
    return at::DimVector(x.strides());
  }
  return at::DimVector(
      at::IntArrayRef(at::infer_dense_strides(x.sizes(), x.strides())));
}

bool has_adjacent_values(const at::Tensor& x) {
  const at::IntArrayRef sizes = x.sizes();
  const at::IntArrayRef strides = x.strides();
  for (size_t axis = sizes.size(); axis-- > 0;) {
    if (sizes[axis] > 1 && strides[axis] == 1) {
      return true;
    }
  }
  return false;
}

void run_tasks(int64_t count, c10::function_ref<void(int64_t)> task) {
  if (count == 1) {
    return task(0);
  }
  // at::parallel_for is a template: it would use the OpenMP runtime of our
  // compiler, which need not be LibTorch's. This loop lives in LibTorch.
  const at::Tensor indices = at::arange(count, at::kLong);
  at::TensorIteratorConfig().add_const_input(indices).build().for_each(
      [&](char** data, const int64_t* strides, int64_t size) {
        for (int64_t i = 0; i < size; ++i) {
          task(*reinterpret_cast<const int64_t*>(data[0] + i * strides[0]));
        }
      },
      /*grain_size=*/1);
}

void Tiling::Offsets::advance(const Offsets& strides, int64_t steps) {
  in += strides.in * steps;
  out += strides.out * steps;
  table += strides.table * steps;
}

void Tiling::Box::append(const Axis& axis) {
  if (axis.size == 1) {
    return;
  }
  if (!axes.empty()) {
    Axis& inner = axes.back();
    if (axis.strides.in == inner.strides.in * inner.size &&
        axis.strides.out == inner.strides.out * inner.size &&
        axis.strides.table == inner.strides.table * inner.size) {
      inner.size *= axis.size;
      return;
    }
  }
  axes.push_back(axis);
}

Tiling::Tiling(
    const at::Tensor& in,
    at::IntArrayRef out_strides,
    const Groups& groups,
    bool rows_are_groups)
    : in_(in),
      groups_(groups),
      rows_are_groups_(rows_are_groups),
      table_strides_(groups.rank(), 1) {
  for (int64_t axis = groups.rank() - 1; axis >= 0; --axis) {
    if (groups.sizes[axis] > 1) {
      order_.push_back(axis);
    }
  }
  std::ranges::sort(order_, {}, [&](int64_t a) { return out_strides[a]; });
  int64_t stride = 1;
  for (const int64_t axis : order_) {
    table_strides_[axis] = stride;
    stride *= groups.shape[axis];
  }
  boxes_.emplace_back();
  add_axes(0, 0, out_strides);
}

void Tiling::add_axes(size_t box, size_t first, at::IntArrayRef out_strides) {
  const at::IntArrayRef in_strides = in_.strides();
  for (size_t i = first; i < order_.size(); ++i) {
    const int64_t axis = order_[i];
    const int64_t size = groups_.sizes[axis];
    const int64_t extent = groups_.extents[axis];
    const Offsets within{in_strides[axis], out_strides[axis], 0};
    const Offsets between{
        within.in * extent, within.out * extent, table_strides_[axis]};
    int64_t blocks = groups_.shape[axis];
    if (blocks * extent != size) {
      --blocks;
      Box ragged = boxes_[box];
      ragged.origin.advance(between, blocks);
      ragged.append({size - blocks * extent, within});
      boxes_.push_back(std::move(ragged));
      add_axes(boxes_.size() - 1, i + 1, out_strides);
    }
    boxes_[box].append({extent, within});
    boxes_[box].append({blocks, between});
  }
  finish(boxes_[box]);
}

/// Makes the first axis a tile's columns, and the second its rows.
void Tiling::finish(Box& box) const {
  const Axis unit{1, {1, 1, 0}};
  if (!box.axes.empty()) {
    const Offsets& strides = box.axes.front().strides;
    if (strides.in != 1 || strides.out != 1 ||
        strides.table > (rows_are_groups_ ? 0 : 1)) {
      box.axes.insert(box.axes.begin(), unit);
    }
  }
  while (box.axes.size() < 3) {
    box.axes.push_back(unit);
  }
}

at::Tensor Tiling::align(const at::Tensor& table) const {
  if (!table.defined()) {
    return table;
  }
  const int64_t missing_axes = groups_.rank() - table.dim();
  const bool aligned = std::ranges::all_of(order_, [&](int64_t axis) {
    return groups_.shape[axis] == 1 ||
           table.strides()[axis - missing_axes] == table_strides_[axis];
  });
  if (aligned && table.is_cpu()) {
    return table;
  }
  return at::empty_strided(groups_.shape, table_strides_, at::kFloat)
      .copy_(table.reshape(groups_.shape));
}

void Tiling::visit(
    void* out, int64_t task, int64_t tasks, Visitor visitor) const {
  for (const Box& box : boxes_) {
    if (tasks == 1) {
      visit_box(box, out, visitor);
      continue;
    }
    // Divides the outermost axis that is long enough, or else the longest.
    Box share = box;
    const auto length = [&](const Axis& axis) {
      return std::min(axis.size, 8 * tasks);
    };
    Axis& axis = *std::ranges::max_element(
        share.axes.rbegin(), share.axes.rend() - rows_are_groups_, {}, length);
    const int64_t begin = axis.size * task / tasks;
    axis.size = axis.size * (task + 1) / tasks - begin;
    share.origin.advance(axis.strides, begin);
    if (axis.size > 0) {
      visit_box(share, out, visitor);
    }
  }
}

void Tiling::visit_in_parallel(void* out, Visitor visitor) const {
  const int64_t tasks = tasks_for(in_.numel());
  run_tasks(tasks, [&](int64_t task) { visit(out, task, tasks, visitor); });
}

void Tiling::visit_box(const Box& box, void* out, Visitor visitor) const {
  const Axis& columns = box.axes[0];
  const Axis& rows = box.axes[1];
  const Axis planes = rows_are_groups_ ? box.axes[2] : Axis{1, {}};
  const kernels::Dtype dtype = kernel_dtype(in_.scalar_type());
  const int64_t bytes = kernels::bytes_of(dtype);
  const auto* in = static_cast<const char*>(in_.const_data_ptr());

  Offsets at = box.origin;
  at::DimVector index(box.axes.size(), 0);
  for (;;) {
    visitor(
        {dtype,
         in + at.in * bytes,
         out ? static_cast<char*>(out) + at.out * bytes : nullptr,
         rows.size,
         columns.size,
         rows.strides.in,
         rows.strides.out,
         at.table,
         rows.strides.table,
         columns.strides.table == 1,
         planes.size,
         planes.strides.in,
         planes.strides.out});
    size_t i = rows_are_groups_ ? 3 : 2;
    for (; i < index.size() && ++index[i] == box.axes[i].size; ++i) {
      index[i] = 0;
      at.advance(box.axes[i].strides, 1 - box.axes[i].size);
    }
    if (i == index.size()) {
      return;
    }
    at.advance(box.axes[i].strides, 1);
  }
}

} // namespace attnquant::detail
