#include "backend/cpu/cpu_backend.h"

#include "backend/cpu/tiling.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace attnquant::detail {
namespace {

using kernels::Tile;

const float* entries(const at::Tensor& table) {
  return table.defined() ? static_cast<const float*>(table.const_data_ptr())
                         : nullptr;
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): both outlive a step.
/// Values that lie apart are first gathered in the output.
const at::Tensor& readable(const at::Tensor& x, const at::Tensor& out) {
  return has_adjacent_values(x) ? x : out.copy_(x);
}

/// In a source whose channels lie apart, no run of values is a group.
const at::Tensor& readable_by_row(const at::Tensor& x, const at::Tensor& out) {
  return x.strides().back() == 1 ? x : out.copy_(x);
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

bool has_row_groups(const at::Tensor& out, const Groups& groups) {
  return groups.are_rows() && out.strides().back() == 1;
}

} // namespace

float value_of(const at::Tensor& scalar) {
  return scalar.defined() ? *entries(scalar) : 0;
}

std::vector<float> round_floats(
    std::vector<float> values, const Grid& grid, float amax) {
  float to_grid = 0;
  float from_grid = 0;
  kernels::make_scales(grid, 0, &amax, 1, &to_grid, &from_grid);
  kernels::quantize(
      {.dtype = kernels::Dtype::kFloat32,
       .in = values.data(),
       .out = values.data(),
       .rows = 1,
       .columns = std::ssize(values),
       .in_stride = 0,
       .out_stride = 0,
       .table_offset = 0,
       .table_stride = 0,
       .per_column = false},
      grid,
      {&to_grid, &from_grid, nullptr});
  return values;
}

const Backend& Backend::of(const at::Tensor& x) {
  static const CpuBackend cpu;
  // Any other key marks a wrapper, a lazy view or another device.
  constexpr c10::DispatchKeySet kPlain(
      {c10::DispatchKey::CPU,
       c10::DispatchKey::ADInplaceOrView,
       c10::DispatchKey::AutogradCPU,
       c10::DispatchKey::AutocastCPU});
  const at::ScalarType type = x.scalar_type();
  const bool is_readable =
      kPlain.isSupersetOf(x.key_set()) &&
      (type == at::kFloat || type == at::kBFloat16 || type == at::kHalf) &&
      !at::tracer::impl::is_dispatch_enabled();
  return is_readable ? cpu : aten();
}

at::Tensor CpuBackend::make_output(
    const at::Tensor& x, const at::Tensor& offered) const {
  if (offered.defined()) {
    return offered;
  }
  return at::detail::empty_strided_cpu(
      x.sizes(), dense_strides(x), x.scalar_type());
}

at::Tensor CpuBackend::absmax(
    const at::Tensor& x,
    const Groups& groups,
    bool skip_nan,
    const at::Tensor& running) const {
  const Tiling tiling(x, dense_strides(x), groups);
  const int64_t count = c10::multiply_integers(groups.shape);
  // Each task needs a table of its own, which pays only while they are small.
  int64_t tasks = tasks_for(x.numel());
  if (tasks * count > x.numel() / 16) {
    tasks = 1;
  }
  c10::SmallVector<float, 128> tables(tasks * count, 0.0f);
  const at::Tensor start = tiling.align(running);
  if (start.defined()) {
    std::copy_n(entries(start), count, tables.data());
  }
  run_tasks(tasks, [&](int64_t task) {
    tiling.visit(nullptr, task, tasks, [&](const Tile& tile) {
      kernels::absmax(tile, tables.data() + task * count, skip_nan);
    });
  });
  if (tasks > 1) {
    kernels::absmax(
        {.dtype = kernels::Dtype::kFloat32,
         .in = tables.data() + count,
         .out = nullptr,
         .rows = tasks - 1,
         .columns = count,
         .in_stride = count,
         .out_stride = 0,
         .table_offset = 0,
         .table_stride = 0,
         .per_column = true},
        tables.data(),
        skip_nan);
  }

  const size_t bytes = count * sizeof(float);
  if (start.defined() &&
      std::memcmp(entries(start), tables.data(), bytes) == 0) {
    return running;
  }
  at::Tensor result = at::detail::empty_strided_cpu(
      groups.shape, tiling.table_strides(), at::kFloat);
  std::memcpy(result.mutable_data_ptr(), tables.data(), bytes);
  return result;
}

Scales CpuBackend::make_scales(
    const Grid& grid,
    const at::Tensor& amax,
    const at::Tensor& tensor_scale) const {
  Scales scales{make_output(amax, {}), make_output(amax, {})};
  kernels::make_scales(
      grid,
      value_of(tensor_scale),
      entries(amax),
      amax.numel(),
      scales.to_grid.mutable_data_ptr<float>(),
      scales.from_grid.mutable_data_ptr<float>());
  return scales;
}

void CpuBackend::quantize(
    const at::Tensor& x,
    const Groups& groups,
    const Grid& grid,
    const Scales& scales,
    at::Tensor& out) const {
  const Tiling tiling(readable(x, out), out.strides(), groups);
  const Scales aligned{
      tiling.align(scales.to_grid),
      tiling.align(scales.from_grid),
      tiling.align(scales.zero_point)};
  const kernels::Scales tables{
      entries(aligned.to_grid),
      entries(aligned.from_grid),
      entries(aligned.zero_point)};
  tiling.visit_in_parallel(out.mutable_data_ptr(), [&](const Tile& tile) {
    kernels::quantize(tile, grid, tables);
  });
}

bool CpuBackend::measure_and_quantize(
    const at::Tensor& x,
    const Groups& groups,
    const Grid& grid,
    const at::Tensor& tensor_scale,
    const at::Tensor& out) const {
  if (!has_row_groups(out, groups) ||
      (grid.levels && groups.extents.back() > kernels::kMaxChannels)) {
    return false;
  }
  const float outer = value_of(tensor_scale);
  Tiling(readable_by_row(x, out), out.strides(), groups, true)
      .visit_in_parallel(out.mutable_data_ptr(), [&](const Tile& tile) {
        kernels::quantize_rows(tile, grid, outer);
      });
  return true;
}

void CpuBackend::shift(
    const at::Tensor& x,
    const Groups& groups,
    const at::Tensor& table,
    float sign,
    at::Tensor& out) const {
  const Tiling tiling(readable(x, out), out.strides(), groups);
  const at::Tensor aligned = tiling.align(table);
  tiling.visit_in_parallel(out.mutable_data_ptr(), [&](const Tile& tile) {
    kernels::shift(tile, entries(aligned), sign);
  });
}

void CpuBackend::hadamard(
    const at::Tensor& x, const Groups& groups, at::Tensor& out) const {
  if (!has_row_groups(out, groups) ||
      groups.extents.back() > kernels::kMaxChannels) {
    at::Tensor result;
    Backend::hadamard(x, groups, result);
    out.copy_(result);
    return;
  }
  Tiling(readable_by_row(x, out), out.strides(), groups, true)
      .visit_in_parallel(out.mutable_data_ptr(), [](const Tile& tile) {
        kernels::hadamard(tile);
      });
}

} // namespace attnquant::detail
