// The steps of a codec on a Tile: rounding, the bias and dynamic scales.
//
// Highway includes this file once for each target.
#if defined(ATTNQUANT_STEPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTNQUANT_STEPS_INL_H
#undef ATTNQUANT_STEPS_INL_H
#else
#define ATTNQUANT_STEPS_INL_H
#endif

#include "backend/cpu/kernels/absmax-inl.h"
#include "backend/cpu/kernels/levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE {

/// Storing codes takes one half of the way, and reading them the other.
enum class Way { kToGrid, kFromGrid, kBoth };

template <typename Storage, Way kWay, Rounding kRounding, bool kPerColumn>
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

  HWY_INLINE Floats apply(Floats v, const Entry& entry) const {
    if constexpr (kWay != Way::kFromGrid) {
      v = rounder.to_grid<kRounding>(v, entry);
    }
    return kWay == Way::kToGrid ? v : Rounder::from_grid<kRounding>(v, entry);
  }

  HWY_INLINE Pair
  operator()(Pair v, const Entries& row, int64_t column, int64_t count) const {
    const Pair to = row.to_grid.at(column, count);
    const Pair from = row.from_grid.at(column, count);
    const Pair zero = kHasZeroPoint ? row.zero_point.at(column, count) : to;
    return {
        apply(v.first, {to.first, from.first, zero.first}),
        apply(v.second, {to.second, from.second, zero.second})};
  }

  Rounder rounder;
  Scales scales;
};

template <typename Storage, Way kWay, Rounding kRounding>
HWY_NOINLINE void quantize_tile(
    const Tile& tile, const Grid& grid, const Scales& scales) {
  const Rounder rounder(grid);
  if (tile.per_column) {
    transform<Storage>(
        tile, QuantizeOp<Storage, kWay, kRounding, true>{rounder, scales});
  } else {
    transform<Storage>(
        tile, QuantizeOp<Storage, kWay, kRounding, false>{rounder, scales});
  }
}

template <typename Storage, Way kWay>
void quantize_tile(const Tile& tile, const Grid& grid, const Scales& scales) {
  using enum Rounding;
  switch (grid.rounding) {
    case kInteger:
      return quantize_tile<Storage, kWay, kInteger>(tile, grid, scales);
    case kSteps:
      return quantize_tile<Storage, kWay, kSteps>(tile, grid, scales);
    case kFloat:
      return quantize_tile<Storage, kWay, kFloat>(tile, grid, scales);
    case kFloatByDivision:
      return quantize_tile<Storage, kWay, kFloatByDivision>(tile, grid, scales);
    case kAffine:
      return quantize_tile<Storage, kWay, kAffine>(tile, grid, scales);
    case kLevels:
      return quantize_tile<Storage, kWay, kLevels>(tile, grid, scales);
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

template <typename Storage>
HWY_NOINLINE void shift_tile(const Tile& tile, const float* table, float sign) {
  if (tile.per_column) {
    transform<Storage>(tile, ShiftOp<Storage, true>{table, sign});
  } else {
    transform<Storage>(tile, ShiftOp<Storage, false>{table, sign});
  }
}

/// Multiplies each column by its entry, or undoes that.
template <bool kUndoes>
struct BalanceOp {
  using Entries = TableRow<Float32, true>;

  HWY_INLINE Entries entries(int64_t offset) const {
    return {table, offset};
  }

  HWY_INLINE Pair
  operator()(Pair v, const Entries& row, int64_t column, int64_t count) const {
    const Pair by = row.at(column, count);
    return kUndoes
               ? Pair{hn::Div(v.first, by.first), hn::Div(v.second, by.second)}
               : Pair{hn::Mul(v.first, by.first), hn::Mul(v.second, by.second)};
  }

  const float* table;
};

/// The dynamic scales of a tile's few rows, each of which is a group.
struct RowScales {
  template <typename Storage>
  HWY_NOINLINE void measure(
      const Tile& tile, const Grid grid, float tensor_scale) {
    if (grid.levels) {
      fit_levels<Storage>(tile, grid, to_grid, stored);
      std::ranges::copy(stored, from_grid);
      return;
    }
    const bool is_affine = grid.rounding == Rounding::kAffine;
    float up[kMaxRowsAtOnce];
    float down[kMaxRowsAtOnce];
    if (!is_affine && !grid.signed_scale) {
      if (!absmax_of_few_rows<Storage, false>(tile, up) && grid.skips_nan()) {
        absmax_of_few_rows<Storage, true>(tile, up);
      }
    } else if (
        !extremes_of_few_rows<Storage, false>(tile, up, down) && !is_affine) {
      extremes_of_few_rows<Storage, true>(tile, up, down);
    }
    for (int64_t i = 0; i < tile.planes * tile.rows; i += kLanes) {
      Floats range = hn::LoadU(kF, up + i);
      if (grid.signed_scale) {
        const Floats size = hn::LoadU(kF, down + i);
        range = hn::IfThenElse(hn::Gt(range, size), range, hn::Neg(size));
      }
      const GroupScales scales =
          is_affine
              ? affine_scales(grid, hn::Neg(hn::LoadU(kF, down + i)), range)
              : scales_for(grid, range, tensor_scale);
      hn::StoreU(scales.entry.to_grid, kF, to_grid + i);
      hn::StoreU(scales.entry.from_grid, kF, from_grid + i);
      hn::StoreU(scales.entry.zero_point, kF, zero_point + i);
      hn::StoreU(scales.stored, kF, stored + i);
    }
  }

  Scales tables() const {
    return {to_grid, from_grid, zero_point};
  }

  float to_grid[kMaxRowsAtOnce];
  float from_grid[kMaxRowsAtOnce];
  float zero_point[kMaxRowsAtOnce];
  float stored[kMaxRowsAtOnce];
};

} // namespace attnquant::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
