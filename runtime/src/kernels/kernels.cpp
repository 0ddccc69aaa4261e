#include "kernels/kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>

// The loops use fixed vectors of at most 256 bits, so wider and scalable
// targets would only add code.
#define HWY_DISABLED_TARGETS                                       \
  ((HWY_AVX2 - 1) | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | \
   HWY_SVE2_128 | HWY_RVV)

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "kernels/formats-inl.h"
#include "kernels/storage-inl.h"

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE {
namespace {

template <typename Storage>
HWY_INLINE const typename Storage::Element* in_row(const Tile& t, int64_t row) {
  return static_cast<const typename Storage::Element*>(t.in) +
         row * t.in_stride;
}

template <typename Storage>
HWY_INLINE typename Storage::Element* out_row(const Tile& t, int64_t row) {
  return static_cast<typename Storage::Element*>(t.out) + row * t.out_stride;
}

HWY_INLINE int64_t table_row(const Tile& t, int64_t row) {
  return t.table_offset + row * t.table_stride;
}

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

// Compared as integers, magnitudes keep their order and NaN is the largest.
template <bool kSkipNan>
HWY_INLINE Ints magnitude(Floats v) {
  const Ints bits = hn::And(bits_of(v), splat_bits(kMagnitudeMask));
  return kSkipNan
             ? hn::IfThenZeroElse(hn::Gt(bits, splat_bits(kExponentMask)), bits)
             : bits;
}

template <typename Storage, bool kSkipNan>
HWY_INLINE int32_t
row_absmax(const typename Storage::Element* in, int64_t count) {
  Ints first = hn::Zero(kI);
  Ints second = hn::Zero(kI);
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    const Pair v = Storage::load(in + i);
    first = hn::Max(first, magnitude<kSkipNan>(v.first));
    second = hn::Max(second, magnitude<kSkipNan>(v.second));
  }
  if (HWY_UNLIKELY(i < count)) {
    const Pair v = Storage::load(Padded(in + i, count - i).values);
    first = hn::Max(first, magnitude<kSkipNan>(v.first));
    second = hn::Max(second, magnitude<kSkipNan>(v.second));
  }
  return hn::GetLane(hn::MaxOfLanes(kI, hn::Max(first, second)));
}

template <typename Storage>
HWY_NOINLINE void absmax_by_row(const Tile tile, float* table, bool skip_nan) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const auto* in = in_row<Storage>(tile, row);
    int32_t bits = row_absmax<Storage, false>(in, tile.columns);
    if (HWY_UNLIKELY(bits > kExponentMask) && skip_nan) {
      bits = row_absmax<Storage, true>(in, tile.columns);
    }
    float& entry = table[table_row(tile, row)];
    entry = std::bit_cast<float>(std::max(bits, std::bit_cast<int32_t>(entry)));
  }
}

template <typename Storage, bool kSkipNan>
HWY_INLINE void absmax_step(const typename Storage::Element* in, float* table) {
  const Pair v = Storage::load(in);
  const Pair old = Storage::load_table(table);
  Storage::store_table(
      {from_bits(hn::Max(bits_of(old.first), magnitude<kSkipNan>(v.first))),
       from_bits(hn::Max(bits_of(old.second), magnitude<kSkipNan>(v.second)))},
      table);
}

template <typename Storage, bool kSkipNan>
HWY_NOINLINE void absmax_by_column(const Tile tile, float* table) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const auto* in = in_row<Storage>(tile, row);
    float* entries = table + table_row(tile, row);
    int64_t i = 0;
    for (; i + kStep <= tile.columns; i += kStep) {
      absmax_step<Storage, kSkipNan>(in + i, entries + i);
    }
    if (const int64_t rest = tile.columns - i; rest > 0) {
      Padded last(entries + i, rest);
      absmax_step<Storage, kSkipNan>(Padded(in + i, rest).values, last.values);
      last.copy_to(entries + i, rest);
    }
  }
}

/// Reads the entries of one step of a row.
template <typename Storage, bool kPerColumn>
class TableRow {
 public:
  HWY_INLINE TableRow(const float* table, int64_t offset)
      : entries_(table + offset), shared_(splat(*entries_)) {}

  HWY_INLINE Pair at(int64_t column, int64_t count) const {
    if constexpr (!kPerColumn) {
      return {shared_, shared_};
    } else if (count == kStep) {
      return Storage::load_table(entries_ + column);
    } else {
      return Storage::load_table(Padded(entries_ + column, count).values);
    }
  }

 private:
  const float* entries_;
  Floats shared_;
};

/// Stores `op(values, column, count)` for each step of a row.
template <typename Storage, typename Op>
HWY_INLINE void transform_row(const Tile& tile, int64_t row, const Op& op) {
  const auto* in = in_row<Storage>(tile, row);
  auto* out = out_row<Storage>(tile, row);
  int64_t i = 0;
  for (; i + kStep <= tile.columns; i += kStep) {
    Storage::store(op(Storage::load(in + i), i, kStep), out + i);
  }
  if (const int64_t rest = tile.columns - i; HWY_UNLIKELY(rest > 0)) {
    Padded last(in + i, rest);
    Storage::store(op(Storage::load(last.values), i, rest), last.values);
    last.copy_to(out + i, rest);
  }
}

template <typename Storage, Rounding kRounding, bool kPerColumn>
struct QuantizeOp {
  HWY_INLINE Pair operator()(Pair v, int64_t column, int64_t count) const {
    const Pair to = to_grid.at(column, count);
    const Pair from = from_grid.at(column, count);
    const Pair zero =
        kRounding == Rounding::kAffine ? zero_point.at(column, count) : to;
    return {
        rounder.apply<kRounding>(v.first, {to.first, from.first, zero.first}),
        rounder.apply<kRounding>(
            v.second, {to.second, from.second, zero.second})};
  }

  const Rounder& rounder;
  TableRow<Storage, kPerColumn> to_grid;
  TableRow<Storage, kPerColumn> from_grid;
  TableRow<Storage, kPerColumn> zero_point;
};

template <typename Storage, Rounding kRounding, bool kPerColumn>
HWY_NOINLINE void quantize_tile(
    const Tile tile, const Grid& grid, const Scales scales) {
  const Rounder rounder(grid);
  const float* zero_point =
      kRounding == Rounding::kAffine ? scales.zero_point : scales.to_grid;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const int64_t at = table_row(tile, row);
    transform_row<Storage>(
        tile,
        row,
        QuantizeOp<Storage, kRounding, kPerColumn>{
            rounder,
            {scales.to_grid, at},
            {scales.from_grid, at},
            {zero_point, at}});
  }
}

template <typename Storage, bool kPerColumn>
void quantize_tile(const Tile& tile, const Grid& grid, const Scales& scales) {
  using enum Rounding;
  switch (grid.rounding) {
    case kInteger:
      return quantize_tile<Storage, kInteger, kPerColumn>(tile, grid, scales);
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
  HWY_INLINE Pair operator()(Pair v, int64_t column, int64_t count) const {
    const Pair by = table.at(column, count);
    return {
        hn::Add(v.first, hn::Mul(by.first, splat(sign))),
        hn::Add(v.second, hn::Mul(by.second, splat(sign)))};
  }

  TableRow<Storage, kPerColumn> table;
  float sign;
};

template <typename Storage, bool kPerColumn>
void shift_tile(const Tile tile, const float* table, float sign) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    transform_row<Storage>(
        tile,
        row,
        ShiftOp<Storage, kPerColumn>{{table, table_row(tile, row)}, sign});
  }
}

template <int64_t kStride>
HWY_INLINE void short_butterflies(float* values, int64_t count) {
  for (int64_t i = 0; i + 2 * kStride <= count; i += 2 * kStride) {
    for (int64_t j = i; j < i + kStride; ++j) {
      const float a = values[j];
      const float b = values[j + kStride];
      values[j] = a + b;
      values[j + kStride] = a - b;
    }
  }
}

HWY_NOINLINE void butterflies(float* values, int64_t count) {
  short_butterflies<1>(values, count);
  short_butterflies<2>(values, count);
  short_butterflies<4>(values, count);
  for (int64_t stride = 8; stride < count; stride *= 2) {
    for (int64_t i = 0; i < count; i += 2 * stride) {
      for (int64_t j = i; j < i + stride; j += kLanes) {
        const Floats a = hn::LoadU(kF, values + j);
        const Floats b = hn::LoadU(kF, values + j + stride);
        hn::StoreU(hn::Add(a, b), kF, values + j);
        hn::StoreU(hn::Sub(a, b), kF, values + j + stride);
      }
    }
  }
}

template <typename Storage>
void hadamard_tile(const Tile tile) {
  const int64_t size = tile.columns;
  const int64_t count = std::min(size, kStep);
  const Floats scale = splat(static_cast<float>(1 / std::sqrt(size)));
  float values[kMaxHadamardSize];
  for (int64_t row = 0; row < tile.rows; ++row) {
    const auto* in = in_row<Storage>(tile, row);
    auto* out = out_row<Storage>(tile, row);
    Padded<typename Storage::Element> short_row;
    if (count < kStep) {
      short_row = {in, count};
    }
    for (int64_t i = 0; i < size; i += kStep) {
      Storage::store_table(
          Storage::load(count < kStep ? short_row.values : in + i), values + i);
    }
    butterflies(values, size);
    for (int64_t i = 0; i < size; i += kStep) {
      const Pair v = Storage::load_table(values + i);
      Storage::store(
          {hn::Mul(v.first, scale), hn::Mul(v.second, scale)},
          count < kStep ? short_row.values : out + i);
    }
    if (count < kStep) {
      short_row.copy_to(out, count);
    }
  }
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
  constexpr int64_t kMaxRows = 64;
  constexpr int64_t kValuesAtOnce = 1024;
  const int64_t rows_at_once =
      std::clamp<int64_t>(kValuesAtOnce / tile.columns, 8, kMaxRows);
  float to_grid[kMaxRows];
  float from_grid[kMaxRows];
  Tile part = tile;
  part.table_offset = 0;
  part.table_stride = 1;
  for (int64_t row = 0; row < tile.rows; row += rows_at_once) {
    part.in = in_row<Storage>(tile, row);
    part.out = out_row<Storage>(tile, row);
    part.rows = std::min(rows_at_once, tile.rows - row);
    float amax[kMaxRows] = {};
    absmax_by_row<Storage>(
        part, amax, grid.scale_format != ScaleFormat::kFloat32);
    HWY_NAMESPACE::make_scales(
        grid, tensor_amax, amax, part.rows, to_grid, from_grid);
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
