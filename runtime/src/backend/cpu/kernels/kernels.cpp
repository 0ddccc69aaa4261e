#include "backend/cpu/kernels/kernels.h"

#include "backend/cpu/kernels/targets.h"

#include <algorithm>

// The loops use fixed vectors of at most 256 bits, so wider targets would only
// add code.
#define HWY_DISABLED_TARGETS ((HWY_AVX2 - 1) | ATTNQUANT_UNUSED_TARGETS)

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "backend/cpu/kernels/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE {
namespace {

void absmax(const Tile& tile, float* table, bool skip_nan) {
  with_storage(tile.dtype, [&]<typename Storage>(Storage) {
    if (!tile.per_column) {
      absmax_by_row<Storage>(tile, table, skip_nan);
    } else if (skip_nan) {
      absmax_by_column<Storage, true>(tile, table);
    } else {
      absmax_by_column<Storage, false>(tile, table);
    }
  });
}

void make_scales(
    const Grid& shared_grid,
    float tensor_scale,
    const float* amax,
    int64_t count,
    float* to_grid,
    float* from_grid) {
  const Grid grid = shared_grid; // The stores below cannot change a copy.
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Entry e =
        scales_for(grid, hn::LoadU(kF, amax + i), tensor_scale).entry;
    hn::StoreU(e.to_grid, kF, to_grid + i);
    hn::StoreU(e.from_grid, kF, from_grid + i);
  }
  for (; i < count; ++i) {
    const Entry e = scales_for(grid, splat(amax[i]), tensor_scale).entry;
    to_grid[i] = hn::GetLane(e.to_grid);
    from_grid[i] = hn::GetLane(e.from_grid);
  }
}

void quantize(const Tile& tile, const Grid& grid, const Scales& scales) {
  with_storage(tile.dtype, [&]<typename Storage>(Storage) {
    quantize_tile<Storage, Way::kBoth>(tile, grid, scales);
  });
}

/// Takes a few rows at a time, which are still in the cache when they are read
/// again.
void quantize_rows(const Tile& tile, const Grid& grid, float tensor_scale) {
  constexpr int64_t kValuesAtOnce = 1024;
  const int64_t rows_at_once =
      std::clamp(kValuesAtOnce / tile.columns, kLanes, kMaxRowsAtOnce);
  RowScales scales;
  Tile part = tile;
  part.table_offset = 0;
  part.table_stride = 1;
  with_storage(tile.dtype, [&]<typename Storage>(Storage) {
    const int64_t planes_at_once =
        std::max<int64_t>(rows_at_once / tile.rows, 1);
    for (int64_t plane = 0; plane < tile.planes; plane += planes_at_once) {
      part.planes = std::min(planes_at_once, tile.planes - plane);
      for (int64_t row = 0; row < tile.rows; row += rows_at_once) {
        part.in = in_row<Storage>(tile, row) + plane * tile.in_plane_stride;
        part.out = out_row<Storage>(tile, row) + plane * tile.out_plane_stride;
        part.rows = std::min(rows_at_once, tile.rows - row);
        scales.measure<Storage>(part, grid, tensor_scale);
        quantize_tile<Storage, Way::kBoth>(part, grid, scales.tables());
      }
    }
  });
}

void shift(const Tile& tile, const float* table, float sign) {
  with_storage(tile.dtype, [&]<typename Storage>(Storage) {
    shift_tile<Storage>(tile, table, sign);
  });
}

void hadamard(const Tile& tile) {
  const int64_t bytes = bytes_of(tile.dtype);
  const RowFormat format{
      .dtype = tile.dtype, .channels = tile.columns, .rotation = tile.columns};
  RowCodec codec(format);
  for (int64_t plane = 0; plane < tile.planes; ++plane) {
    char* in = static_cast<char*>(const_cast<void*>(tile.in)) +
               plane * tile.in_plane_stride * bytes;
    char* out =
        static_cast<char*>(tile.out) + plane * tile.out_plane_stride * bytes;
    codec.rotate_only(
        {.count = tile.rows,
         .in = {in, tile.in_stride * bytes},
         .out = {out, tile.out_stride * bytes}});
  }
}

bool transcode(const RowFormat& format, const Rows& rows) {
  return RowCodec(format).run(rows);
}

} // namespace
} // namespace attnquant::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace attnquant::detail::kernels {

HWY_EXPORT(absmax);
HWY_EXPORT(make_scales);
HWY_EXPORT(quantize);
HWY_EXPORT(quantize_rows);
HWY_EXPORT(shift);
HWY_EXPORT(hadamard);
HWY_EXPORT(transcode);

void absmax(const Tile& tile, float* table, bool skip_nan) {
  HWY_DYNAMIC_DISPATCH(absmax)(tile, table, skip_nan);
}

void make_scales(
    const Grid& grid,
    float tensor_scale,
    const float* amax,
    int64_t count,
    float* to_grid,
    float* from_grid) {
  HWY_DYNAMIC_DISPATCH(make_scales)
  (grid, tensor_scale, amax, count, to_grid, from_grid);
}

void quantize(const Tile& tile, const Grid& grid, const Scales& scales) {
  HWY_DYNAMIC_DISPATCH(quantize)(tile, grid, scales);
}

void quantize_rows(const Tile& tile, const Grid& grid, float tensor_scale) {
  HWY_DYNAMIC_DISPATCH(quantize_rows)(tile, grid, tensor_scale);
}

void shift(const Tile& tile, const float* table, float sign) {
  HWY_DYNAMIC_DISPATCH(shift)(tile, table, sign);
}

void hadamard(const Tile& tile) {
  HWY_DYNAMIC_DISPATCH(hadamard)(tile);
}

bool transcode(const RowFormat& format, const Rows& rows) {
  return HWY_DYNAMIC_DISPATCH(transcode)(format, rows);
}

} // namespace attnquant::detail::kernels
#endif
