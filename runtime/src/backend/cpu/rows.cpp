// Hands strided tensors to the row codec, one run of rows at a time.
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/tiling.h"

#include <atomic>

namespace attnquant::detail {
namespace {

using kernels::Rows;
using kernels::Strided;

bool has_adjacent_channels(const at::Tensor& t) {
  return t.dim() == 0 || t.sizes().back() == 1 || t.strides().back() == 1;
}

/// The nearest in memory that makes long runs, or else the longest.
int64_t row_axis(const at::Tensor& values) {
  constexpr int64_t kLongRun = 1024;
  const at::IntArrayRef sizes = values.sizes();
  const auto merit = [&](int64_t axis) {
    return std::pair(
        std::min(sizes[axis] * sizes.back(), kLongRun),
        -values.strides()[axis]);
  };
  int64_t best = values.dim() - 2;
  for (int64_t axis = 0; axis < values.dim() - 2; ++axis) {
    best = merit(axis) > merit(best) ? axis : best;
  }
  return best;
}

struct Operand {
  const at::Tensor* tensor;
  Strided Rows::* slot;
  int64_t first_token;
};

using Operands = c10::SmallVector<Operand, 9>;

/// Run `index` among those along `axis`, from its row `first`.
Rows locate(
    const Operands& operands,
    at::IntArrayRef sizes,
    int64_t axis,
    int64_t index,
    int64_t first) {
  const int64_t rank = std::ssize(sizes);
  at::DimVector position(rank - 1);
  for (int64_t i = rank - 2; i >= 0; --i) {
    position[i] = i == axis ? first : index == 0 ? 0 : index % sizes[i];
    index = i == axis || index == 0 ? index : index / sizes[i];
  }
  Rows rows;
  for (const auto& [tensor, slot, first_token] : operands) {
    Strided& strided = rows.*slot;
    strided.data =
        static_cast<char*>(const_cast<void*>(tensor->const_data_ptr()));
    const auto stride_of = [&,
                            own = tensor->sizes(),
                            strides = tensor->strides(),
                            bytes = tensor->element_size()](int64_t i) {
      return broadcast_stride(own, strides, i, rank) * bytes;
    };
    strided.column_stride = stride_of(rank - 1);
    for (int64_t i = 0; i < rank - 1; ++i) {
      const int64_t stride = stride_of(i);
      strided.data +=
          stride * (position[i] + (i == rank - 2 ? first_token : 0));
      strided.row_stride = i == axis ? stride : strided.row_stride;
    }
  }
  return rows;
}

} // namespace

kernels::RowFormat row_format(
    const RowWork& work, at::ScalarType dtype, int64_t channels) {
  return {
      work.grid,
      work.packing,
      kernel_dtype(dtype),
      channels,
      work.block,
      work.rotation,
      work.rotates_back,
      !work.is_widened && dtype != at::kFloat,
      value_of(work.tensor_scale)};
}

RowOutcome CpuBackend::run_rows(
    const RowWork& work, const RowOperands& tensors) const {
  const at::Tensor& values = tensors.values();
  const at::IntArrayRef sizes = values.sizes();
  if (sizes.size() < 2 || sizes.back() > kernels::kMaxChannels) {
    return RowOutcome::kDeclined;
  }
  Operands operands;
  bool fits = true;
  const auto add =
      [&](const at::Tensor* t, Strided Rows::* slot, int64_t first_token = 0) {
        if (t && t->defined()) {
          operands.push_back({t, slot, first_token});
          fits &= t->is_cpu() &&
                  (slot == &Rows::scales || slot == &Rows::zero_points ||
                   has_adjacent_channels(*t));
        }
      };
  add(tensors.in, &Rows::in);
  add(tensors.out, &Rows::out);
  add(&work.bias, &Rows::bias);
  add(&work.balance, &Rows::balance);
  if (tensors.codes) {
    add(&tensors.codes->bytes, &Rows::codes, tensors.first_token);
  }
  if (work.block == 0) {
    const Scales& scales = work.scales;
    add(&scales.from_grid, &Rows::from_grid);
    for (const auto& [table, slot] :
         {std::pair(&scales.to_grid, &Rows::to_grid),
          std::pair(&scales.zero_point, &Rows::zero_point)}) {
      add(table, slot);
      fits &= !table->defined() || scales.from_grid.numel() == 1 ||
              table->strides() == scales.from_grid.strides();
    }
  } else if (tensors.codes) {
    add(&tensors.codes->scale, &Rows::scales, tensors.first_token);
    add(&tensors.codes->zero_point, &Rows::zero_points, tensors.first_token);
  }
  if (!fits) {
    return RowOutcome::kDeclined;
  }

  const kernels::RowFormat format =
      row_format(work, values.scalar_type(), sizes.back());
  const int64_t axis = row_axis(values);
  const int64_t total = values.numel() / sizes.back();
  const int64_t tasks = tasks_for(values.numel());
  std::atomic<bool> all_numbers = true;
  run_tasks(tasks, [&](int64_t task) {
    const int64_t end = total * (task + 1) / tasks;
    for (int64_t row = total * task / tasks; row < end;) {
      const int64_t first = row % sizes[axis];
      Rows rows = locate(operands, sizes, axis, row / sizes[axis], first);
      rows.count = std::min(sizes[axis] - first, end - row);
      if (!kernels::transcode(format, rows)) {
        all_numbers = false;
      }
      row += rows.count;
    }
  });
  return all_numbers ? RowOutcome::kDone : RowOutcome::kEncodedNan;
}

} // namespace attnquant::detail
