#include "kernels/kernels.h"

#include <algorithm>

// The loops use fixed vectors of at most 256 bits, so wider and scalable
// targets would only add code.
#define HWY_DISABLED_TARGETS                                       \
  ((HWY_AVX2 - 1) | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | \
   HWY_SVE2_128 | HWY_RVV)

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "kernels/absmax-inl.h"
#include "kernels/formats-inl.h"
#include "kernels/hadamard-inl.h"
#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE {
namespace {

template <typename Action>
HWY_INLINE void with_storage(Dtype dtype, Action action) {
  switch (dtype) {
    case Dtype::kFloat32:
      return action(Float32());
    case Dtype::kBFloat16:
      return action(BFloat16());
    case Dtype::kFloat16:
      return action(Float16());
  }
}

template <typename Storage, Rounding kRounding, bool kPerColumn>
struct QuantizeOp {
  static constexpr bool kHasZeroPoint = kRounding == Rounding::kAffine;

  struct Entries {
    TableRow<Storage, kPerColumn> to_grid;
    TableRow<Storage, kPerColumn> from_grid;
    TableRow<Storage, kPerColumn> zero_point;
  };

  HWY_INLINE Entries entries(int64_t offset) const {
    return {
        {scales.to_grid, offset},
        {scales.from_grid, offset},
        {kHasZeroPoint ? scales.zero_point : scales.to_grid, offset}};
  }

  HWY_INLINE Pair
  operator()(Pair v, const Entries& row, int64_t column, int64_t count) const {
    const Pair to = row.to_grid.at(column, count);
    const Pair from = row.from_grid.at(column, count);
    const Pair zero = kHasZeroPoint ? row.zero_point.at(column, count) : to;
    return {
        rounder.apply<kRounding>(v.first, {to.first, from.first, zero.first}),
        rounder.apply<kRounding>(
            v.second, {to.second, from.second, zero.second})};
  }

  Rounder rounder;
  Scales scales;
};

template <typename Storage, Rounding kRounding, bool kPerColumn>
HWY_NOINLINE void quantize_tile(
    const Tile& tile, const Grid& grid, const Scales& scales) {
  transform<Storage>(
      tile, QuantizeOp<Storage, kRounding, kPerColumn>{Rounder(grid), scales});
}

template <typename Storage, bool kPerColumn>
void quantize_tile(const Tile& tile, const Grid& grid, const Scales& scales) {
  using enum Rounding;
  switch (grid.rounding) {
    case kInteger:
      return quantize_tile<Storage, kInteger, kPerColumn>(tile, grid, scales);
    case kSteps:
      return quantize_tile<Storage, kSteps, kPerColumn>(tile, grid, scales);
    case kFloat:
      return quantize_tile<Storage, kFloat, kPerColumn>(tile, grid, scales);
    case kFloatByDivision:
      return quantize_tile<Storage, kFloatByDivision, kPerColumn>(
          tile, grid, scales);
    case kAffine:
      return quantize_tile<Storage, kAffine, kPerColumn>(tile, grid, scales);
  }
}

template <typename Storage, bool kPerColumn>
struct ShiftOp {
  using Entries = TableRow<Storage, kPerColumn>;

  HWY_INLINE Entries entries(int64_t offset) const {
    return {table, offset};
  }

  HWY_INLINE Pair
  operator()(Pair v, const Entries& row, int64_t column, int64_t count) const {
    const Pair by = row.at(column, count);
    return {
        hn::Add(v.first, hn::Mul(by.first, splat(sign))),
        hn::Add(v.second, hn::Mul(by.second, splat(sign)))};
  }

  const float* table;
  float sign;
};

template <typename Storage, bool kPerColumn>
void shift_tile(const Tile& tile, const float* table, float sign) {
  transform<Storage>(tile, ShiftOp<Storage, kPerColumn>{table, sign});
}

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
    float tensor_amax,
    const float* amax,
    int64_t count,
    float* to_grid,
    float* from_grid) {
  const Grid grid = shared_grid; // The stores below cannot change a copy.
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Pair s = scales_for(grid, hn::LoadU(kF, amax + i), tensor_amax);
    hn::StoreU(s.first, kF, to_grid + i);
    hn::StoreU(s.second, kF, from_grid + i);
  }
  for (; i < count; ++i) {
    const Pair s = scales_for(grid, splat(amax[i]), tensor_amax);
    to_grid[i] = hn::GetLane(s.first);
    from_grid[i] = hn::GetLane(s.second);
  }
}

void quantize(const Tile& tile, const Grid& grid, const Scales& scales) {
  with_storage(tile.dtype, [&]<typename Storage>(Storage) {
    if (tile.per_column) {
      quantize_tile<Storage, true>(tile, grid, scales);
    } else {
      quantize_tile<Storage, false>(tile, grid, scales);
    }
  });
}

/// Takes a few rows at a time, which are still in the cache when they are read
/// again.
template <typename Storage>
void quantize_rows_of(const Tile& tile, const Grid& grid, float tensor_amax) {
  constexpr int64_t kValuesAtOnce = 1024;
  const int64_t rows_at_once =
      std::clamp(kValuesAtOnce / tile.columns, kLanes, kMaxRowsAtOnce);
  const bool skip_nan = skips_nan(grid);
  float amax[kMaxRowsAtOnce];
  float to_grid[kMaxRowsAtOnce];
  float from_grid[kMaxRowsAtOnce];
  Tile part = tile;
  part.table_offset = 0;
  part.table_stride = 1;
  for (int64_t row = 0; row < tile.rows; row += rows_at_once) {
    part.in = in_row<Storage>(tile, row);
    part.out = out_row<Storage>(tile, row);
    part.rows = std::min(rows_at_once, tile.rows - row);
    const int64_t count = absmax_of_few_rows<Storage>(part, amax, skip_nan);
    if (grid.signed_scale) {
      give_signs<Storage>(part, amax);
    }
    HWY_NAMESPACE::make_scales(
        grid, tensor_amax, amax, count, to_grid, from_grid);
    quantize_tile<Storage, false>(part, grid, {to_grid, from_grid, nullptr});
  }
}

void quantize_rows(const Tile& tile, const Grid& grid, float tensor_amax) {
  with_storage(tile.dtype, [&]<typename Storage>(Storage) {
    quantize_rows_of<Storage>(tile, grid, tensor_amax);
  });
}

void shift(const Tile& tile, const float* table, float sign) {
  with_storage(tile.dtype, [&]<typename Storage>(Storage) {
    if (tile.per_column) {
      shift_tile<Storage, true>(tile, table, sign);
    } else {
      shift_tile<Storage, false>(tile, table, sign);
    }
  });
}

void hadamard(const Tile& tile) {
  with_storage(tile.dtype, [&]<typename Storage>(Storage) {
    hadamard_tile<Storage>(tile);
  });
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

void absmax(const Tile& tile, float* table, bool skip_nan) {
  HWY_DYNAMIC_DISPATCH(absmax)(tile, table, skip_nan);
}

void make_scales(
    const Grid& grid,
    float tensor_amax,
    const float* amax,
    int64_t count,
    float* to_grid,
    float* from_grid) {
  HWY_DYNAMIC_DISPATCH(make_scales)
  (grid, tensor_amax, amax, count, to_grid, from_grid);
}

void quantize(const Tile& tile, const Grid& grid, const Scales& scales) {
  HWY_DYNAMIC_DISPATCH(quantize)(tile, grid, scales);
}

void quantize_rows(const Tile& tile, const Grid& grid, float tensor_amax) {
  HWY_DYNAMIC_DISPATCH(quantize_rows)(tile, grid, tensor_amax);
}

void shift(const Tile& tile, const float* table, float sign) {
  HWY_DYNAMIC_DISPATCH(shift)(tile, table, sign);
}

void hadamard(const Tile& tile) {
  HWY_DYNAMIC_DISPATCH(hadamard)(tile);
}

} // namespace attnquant::detail::kernels
#endif
