// Walks the rows of a Tile and their table entries.
//
// Highway includes this file once for each target.
#if defined(ATTNQUANT_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTNQUANT_TILE_INL_H
#undef ATTNQUANT_TILE_INL_H
#else
#define ATTNQUANT_TILE_INL_H
#endif

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/storage-inl.h"

#include <hwy/cache_control.h>

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE {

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

/// Overlaps the loads of the next rows with the arithmetic of these.
HWY_INLINE void prefetch_ahead_of(const void* address) {
  constexpr uintptr_t kBytesAhead = 4096;
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(address) + kBytesAhead;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the tensor.
  hwy::Prefetch(reinterpret_cast<const char*>(ahead));
}

/// Calls `action(in, out, row)`, and counts the rows of all planes together.
template <typename Storage, typename Action>
HWY_INLINE void for_each_row(const Tile& tile, const Action& action) {
  for (int64_t plane = 0, row = 0; plane < tile.planes; ++plane) {
    const auto* in = in_row<Storage>(tile, 0) + plane * tile.in_plane_stride;
    auto* out = out_row<Storage>(tile, 0) + plane * tile.out_plane_stride;
    HWY_UNROLL(1)
    for (const int64_t end = row + tile.rows; row < end; ++row) {
      action(in, out, row);
      in += tile.in_stride;
      out += tile.out_stride;
    }
  }
}

/// Stores `op(values, entries, column, count)` for each step of each row.
/// Rows of one step, and the ends of ragged ones, have loops of their own,
/// which keeps each lean.
template <typename Storage, typename Op>
HWY_INLINE void transform(const Tile tile, const Op& op) {
  const int64_t whole = tile.columns - tile.columns % kStep;
  const auto steps = [&](auto columns) HWY_ATTR {
    for_each_row<Storage>(
        tile, [&](const auto* in, auto* out, int64_t row) HWY_ATTR {
          const auto entries = op.entries(table_row(tile, row));
          // GCC 12 drops the pragma if the condition has a conversion.
          HWY_UNROLL(1)
          for (int64_t i = 0, end = columns; i < end; i += kStep) {
            prefetch_ahead_of(in + i);
            Storage::store(
                op(Storage::load(in + i), entries, i, kStep), out + i);
          }
        });
  };
  if (whole == kStep) {
    steps(std::integral_constant<int64_t, kStep>());
  } else if (whole > 0) {
    steps(whole);
  }
  if (const int64_t rest = tile.columns - whole; rest > 0) {
    for_each_row<Storage>(
        tile, [&](const auto* in, auto* out, int64_t row) HWY_ATTR {
          Padded last(in + whole, rest);
          Storage::store(
              op(Storage::load(last.values),
                 op.entries(table_row(tile, row)),
                 whole,
                 rest),
              last.values);
          last.copy_to(out + whole, rest);
        });
  }
}

} // namespace attnquant::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
