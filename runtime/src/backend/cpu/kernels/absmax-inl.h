// The ranges of rows and columns.
//
// Highway includes this file once for each target.
#if defined(ATTNQUANT_ABSMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTNQUANT_ABSMAX_INL_H
#undef ATTNQUANT_ABSMAX_INL_H
#else
#define ATTNQUANT_ABSMAX_INL_H
#endif

#include "backend/cpu/kernels/tile-inl.h"

#include <algorithm>
#include <bit>

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE {

// Compared as integers, magnitudes keep their order and NaN is the largest.
template <bool kSkipNan>
HWY_INLINE Ints magnitude(Floats v) {
  const Ints bits = hn::And(bits_of(v), splat_bits(kMagnitudeMask));
  return kSkipNan
             ? hn::IfThenZeroElse(hn::Gt(bits, splat_bits(kExponentMask)), bits)
             : bits;
}

template <bool kSkipNan>
HWY_INLINE Ints larger_magnitude(Pair v) {
  return hn::Max(magnitude<kSkipNan>(v.first), magnitude<kSkipNan>(v.second));
}

/// The largest lane of the result is the row's largest magnitude.
template <typename Storage, bool kSkipNan>
HWY_INLINE Ints row_absmax(const typename Storage::Element* in, int64_t count) {
  Ints largest = hn::Zero(kI);
  int64_t i = 0;
  HWY_UNROLL(1)
  for (; i + kStep <= count; i += kStep) {
    largest =
        hn::Max(largest, larger_magnitude<kSkipNan>(Storage::load(in + i)));
  }
  if (HWY_UNLIKELY(i < count)) {
    const Pair last = Storage::load(Padded(in + i, count - i).values);
    largest = hn::Max(largest, larger_magnitude<kSkipNan>(last));
  }
  return largest;
}

HWY_INLINE int32_t largest_lane(Ints v) {
  return hn::GetLane(hn::MaxOfLanes(kI, v));
}

template <typename Storage>
HWY_NOINLINE void absmax_by_row(const Tile tile, float* table, bool skip_nan) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const auto* in = in_row<Storage>(tile, row);
    int32_t bits = largest_lane(row_absmax<Storage, false>(in, tile.columns));
    if (HWY_UNLIKELY(bits > kExponentMask) && skip_nan) {
      bits = largest_lane(row_absmax<Storage, true>(in, tile.columns));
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

constexpr int64_t kMaxRowsAtOnce = 64;

/// Of kLanes vectors, gives the largest lane of each.
HWY_INLINE Ints largest_lanes(const int32_t* vectors) {
  const hn::Repartition<int64_t, IntTag> pairs;
  const auto of_two = [&](int64_t i) HWY_ATTR {
    const Ints a = hn::Load(kI, vectors + i * kLanes);
    const Ints b = hn::Load(kI, vectors + (i + 1) * kLanes);
    return hn::BitCast(
        pairs,
        hn::Max(hn::InterleaveLower(kI, a, b), hn::InterleaveUpper(kI, a, b)));
  };
  const auto of_four = [&](int64_t i) HWY_ATTR {
    const auto a = of_two(i);
    const auto b = of_two(i + 2);
    return hn::Max(
        hn::BitCast(kI, hn::InterleaveLower(pairs, a, b)),
        hn::BitCast(kI, hn::InterleaveUpper(pairs, a, b)));
  };
  const Ints low = of_four(0);
  if constexpr (kLanes == 4) {
    return low;
  }
  const Ints high = of_four(4);
  return hn::Max(
      hn::ConcatLowerLower(kI, high, low), hn::ConcatUpperUpper(kI, high, low));
}

/// Fills `amax` up to a whole vector. Returns whether there was no NaN in it.
template <typename Storage, bool kSkipNan>
HWY_NOINLINE bool absmax_of_few_rows(const Tile tile, float* amax) {
  HWY_ALIGN int32_t vectors[kMaxRowsAtOnce * kLanes];
  const int64_t rows = tile.planes * tile.rows;
  const auto measure = [&](auto columns) HWY_ATTR {
    for_each_row<Storage>(
        tile, [&](const auto* in, auto*, int64_t row) HWY_ATTR {
          hn::Store(
              row_absmax<Storage, kSkipNan>(in, columns),
              kI,
              vectors + row * kLanes);
        });
  };
  if (tile.columns == kStep) {
    measure(std::integral_constant<int64_t, kStep>());
  } else {
    measure(tile.columns);
  }
  for (int64_t row = rows; row % kLanes != 0; ++row) {
    hn::Store(hn::Zero(kI), kI, vectors + row * kLanes);
  }
  Ints overall = hn::Zero(kI);
  for (int64_t row = 0; row < rows; row += kLanes) {
    const Ints largest = largest_lanes(vectors + row * kLanes);
    hn::StoreU(from_bits(largest), kF, amax + row);
    overall = hn::Max(overall, largest);
  }
  return largest_lane(overall) <= kExponentMask;
}

/// The magnitudes of each row's largest and smallest value, which are widened
/// to include 0. Returns whether there was no NaN among them.
template <typename Storage, bool kSkipNan>
HWY_NOINLINE bool extremes_of_few_rows(
    const Tile tile, float* up, float* down) {
  const hn::RebindToUnsigned<FloatTag> tag;
  const auto sign = hn::Set(tag, 0x80000000);
  HWY_ALIGN int32_t vectors[2][kMaxRowsAtOnce * kLanes];
  const int64_t count = tile.planes * tile.rows;
  for_each_row<Storage>(tile, [&](const auto* in, auto*, int64_t row) HWY_ATTR {
    // As signed integers positive floats are the largest, as unsigned ones
    // negative floats.
    Ints positive = hn::Zero(kI);
    auto negative = sign;
    const auto add = [&](Pair pair) HWY_ATTR {
      for (Floats v : {pair.first, pair.second}) {
        v = kSkipNan ? hn::IfThenZeroElse(hn::IsNaN(v), v) : v;
        positive = hn::Max(positive, bits_of(v));
        negative = hn::Max(negative, hn::BitCast(tag, v));
      }
    };

    int64_t i = 0;
    HWY_UNROLL(1)
    for (; i + kStep <= tile.columns; i += kStep) {
      add(Storage::load(in + i));
    }
    if (HWY_UNLIKELY(i < tile.columns)) {
      add(Storage::load(Padded(in + i, tile.columns - i).values));
    }
    hn::Store(positive, kI, vectors[0] + row * kLanes);
    hn::Store(
        hn::BitCast(kI, hn::Xor(negative, sign)),
        kI,
        vectors[1] + row * kLanes);
  });
  for (int64_t row = count; row % kLanes != 0; ++row) {
    hn::Store(hn::Zero(kI), kI, vectors[0] + row * kLanes);
    hn::Store(hn::Zero(kI), kI, vectors[1] + row * kLanes);
  }
  Ints overall = hn::Zero(kI);
  for (int64_t row = 0; row < count; row += kLanes) {
    const Ints positive = largest_lanes(vectors[0] + row * kLanes);
    const Ints negative = largest_lanes(vectors[1] + row * kLanes);
    hn::StoreU(from_bits(positive), kF, up + row);
    hn::StoreU(from_bits(negative), kF, down + row);
    overall = hn::Max(overall, hn::Max(positive, negative));
  }
  return largest_lane(overall) <= kExponentMask;
}

} // namespace attnquant::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
