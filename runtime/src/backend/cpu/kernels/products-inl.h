// The two products of attention on a tile of tokens, at the full vector width.
// Integer codes meet 16-bit queries and weights in integer multiply-adds.
//
// Highway includes this file once for each target.
#if defined(ATTNQUANT_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTNQUANT_PRODUCTS_INL_H
#undef ATTNQUANT_PRODUCTS_INL_H
#else
#define ATTNQUANT_PRODUCTS_INL_H
#endif

#include "backend/cpu/kernels/storage-inl.h"

#include <hwy/cache_control.h>

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE::wide {

constexpr hn::ScalableTag<float> kWide;
constexpr hn::ScalableTag<int32_t> kSums;
constexpr hn::ScalableTag<int16_t> kWords;
using Vector = hn::Vec<decltype(kWide)>;
using Sums = hn::Vec<decltype(kSums)>;
using Words = hn::Vec<decltype(kWords)>;

constexpr int64_t kWidth = hn::MaxLanes(kWide);
/// The loops take this many channels at a time.
constexpr int64_t kChannels = 2 * kWidth;
/// So many queries share each load, and their sums still fit the registers.
constexpr int64_t kMaxGroup = 4;
constexpr int64_t kMaxTile = 128;
/// The bytes that one prefetch brings.
constexpr int64_t kLine = 64;

constexpr int64_t round_up(int64_t count, int64_t unit) {
  return (count + unit - 1) / unit * unit;
}

HWY_INLINE Vector all(float value) {
  return hn::Set(kWide, value);
}
HWY_INLINE float largest(Vector v) {
  return hn::GetLane(hn::MaxOfLanes(kWide, v));
}
HWY_INLINE float sum(Vector v) {
  return hn::GetLane(hn::SumOfLanes(kWide, v));
}

/// `values` is aligned, and is read up to a whole vector.
HWY_INLINE float magnitude(const float* values, int64_t count) {
  Vector top = all(0);
  for (int64_t i = 0; i < count; i += kWidth) {
    top = hn::Max(top, hn::Abs(hn::Load(kWide, values + i)));
  }
  return largest(top);
}

/// Adds the products of each two neighbours.
HWY_INLINE Sums add_products(Words a, Words b, Sums sums) {
  Sums odd = hn::Zero(kSums);
  const Sums even =
      hn::ReorderWidenMulAccumulate(kSums, a, b, hn::Zero(kSums), odd);
  return hn::Add(sums, hn::RearrangeToOddPlusEven(even, odd));
}

struct IntegerRows {
  using Element = int8_t;
  /// Of queries and weights.
  using Factor = int16_t;
  using Sum = Sums;

  static HWY_INLINE Words load(const char* row) {
    const hn::Rebind<int8_t, decltype(kWords)> tag;
    return hn::PromoteTo(
        kWords, hn::LoadU(tag, reinterpret_cast<const int8_t*>(row)));
  }

  /// Adds the products of two tokens with each query.
  template <int64_t kGroup>
  static HWY_INLINE void score(
      const char* row,
      int64_t stride,
      const int16_t* queries,
      Sums (&sums)[kGroup][2]) {
    const Words first = load(row);
    const Words second = load(row + stride);
    HWY_UNROLL(4)
    for (int64_t g = 0; g < kGroup; ++g) {
      const Words query = hn::Load(kWords, queries + g * kChannels);
      sums[g][0] = add_products(query, first, sums[g][0]);
      sums[g][1] = add_products(query, second, sums[g][1]);
    }
  }

  /// Adds two tokens by their weights. The sums need `sort_channels`.
  template <int64_t kGroup>
  static HWY_INLINE void mix(
      const char* row,
      int64_t stride,
      const int16_t* weights,
      Sums (&sums)[kGroup][2]) {
    const Words first = load(row);
    const Words second = load(row + stride);
    const Words low = hn::InterleaveLower(kWords, first, second);
    const Words high = hn::InterleaveUpper(kWords, first, second);
    HWY_UNROLL(4)
    for (int64_t g = 0; g < kGroup; ++g) {
      int32_t pair = 0;
      std::memcpy(&pair, weights + g * kMaxTile, sizeof(pair));
      const Words both = hn::BitCast(kWords, hn::Set(kSums, pair));
      sums[g][0] = add_products(both, low, sums[g][0]);
      sums[g][1] = add_products(both, high, sums[g][1]);
    }
  }

  /// Interleaving works within 128 bits, so it deals out channels in fours.
  static HWY_INLINE void sort_channels(Vector (&sums)[2]) {
    if constexpr (kWidth == 4) {
      return;
    }
    // Lane i of either result comes from the first vector if i / 4 is even.
    const Sums lane = hn::Iota(kSums, 0);
    const auto is_high =
        hn::RebindMask(kWide, hn::TestBit(lane, hn::Set(kSums, 4)));
    const Sums source = hn::Add(
        hn::ShiftLeft<2>(hn::ShiftRight<3>(lane)),
        hn::And(lane, hn::Set(kSums, 3)));
    const auto gather = [&](int32_t first) HWY_ATTR {
      const auto indices =
          hn::IndicesFromVec(kWide, hn::Add(source, hn::Set(kSums, first)));
      return hn::IfThenElse(
          is_high,
          hn::TableLookupLanes(sums[1], indices),
          hn::TableLookupLanes(sums[0], indices));
    };
    const Vector second = gather(kWidth / 2);
    sums[0] = gather(0);
    sums[1] = second;
  }
};

template <typename T>
struct FloatRows {
  using Element = T;
  using Factor = float;
  using Sum = Vector;

  static HWY_INLINE Vector load(const char* row, int64_t half) {
    const T* from = reinterpret_cast<const T*>(row) + half * kWidth;
    if constexpr (std::is_same_v<T, float>) {
      return hn::LoadU(kWide, from);
#if !ATTNQUANT_CONVERTS_FLOAT16
    } else if constexpr (std::is_same_v<T, hwy::float16_t>) {
      const hn::Rebind<uint16_t, decltype(kWide)> tag;
      return Float16::widen(
          hn::PromoteTo(
              kSums, hn::LoadU(tag, reinterpret_cast<const uint16_t*>(from))));
#endif
    } else {
      return hn::PromoteTo(
          kWide, hn::LoadU(hn::Rebind<T, decltype(kWide)>(), from));
    }
  }

  template <int64_t kGroup>
  static HWY_INLINE void score(
      const char* row,
      int64_t stride,
      const float* queries,
      Vector (&sums)[kGroup][2]) {
    HWY_UNROLL(2)
    for (int64_t half = 0; half < 2; ++half) {
      const Vector first = load(row, half);
      const Vector second = load(row + stride, half);
      HWY_UNROLL(4)
      for (int64_t g = 0; g < kGroup; ++g) {
        const Vector query =
            hn::Load(kWide, queries + g * kChannels + half * kWidth);
        sums[g][0] = hn::MulAdd(query, first, sums[g][0]);
        sums[g][1] = hn::MulAdd(query, second, sums[g][1]);
      }
    }
  }

  template <int64_t kGroup>
  static HWY_INLINE void mix(
      const char* row,
      int64_t stride,
      const float* weights,
      Vector (&sums)[kGroup][2]) {
    HWY_UNROLL(2)
    for (int64_t token = 0; token < 2; ++token) {
      const Vector low = load(row + token * stride, 0);
      const Vector high = load(row + token * stride, 1);
      HWY_UNROLL(4)
      for (int64_t g = 0; g < kGroup; ++g) {
        const Vector weight = all(weights[g * kMaxTile + token]);
        sums[g][0] = hn::MulAdd(weight, low, sums[g][0]);
        sums[g][1] = hn::MulAdd(weight, high, sums[g][1]);
      }
    }
  }
};

HWY_INLINE Vector as_floats(Vector v) {
  return v;
}
HWY_INLINE Vector as_floats(Sums v) {
  return hn::ConvertTo(kWide, v);
}

/// Adds neighbours of `Lane`'s size, and takes turns between `a` and `b`.
template <typename Lane, typename V>
HWY_INLINE V fold(V a, V b) {
  const hn::DFromV<V> tag;
  const hn::Repartition<Lane, decltype(tag)> lanes;
  const auto x = hn::BitCast(lanes, a);
  const auto y = hn::BitCast(lanes, b);
  return hn::Add(
      hn::BitCast(tag, hn::InterleaveLower(lanes, x, y)),
      hn::BitCast(tag, hn::InterleaveUpper(lanes, x, y)));
}

/// Stores the sum of a vector's blocks of four lanes, in the type of its lanes.
template <typename V>
HWY_INLINE void store_four(V v, void* to) {
  const hn::DFromV<V> tag;
  if constexpr (hn::MaxLanes(tag) == 4) {
    hn::Store(v, tag, static_cast<hn::TFromV<V>*>(to));
  } else {
    const hn::Half<decltype(tag)> half;
    store_four(hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)), to);
  }
}

/// Some channels of a tile's tokens. It may be read up to a multiple of four
/// tokens.
struct Slice {
  const char* rows;
  int64_t stride;
  int64_t tokens;
  /// Of kChannels each.
  int64_t steps;
  /// Each step of two tokens asks for this much of a later tile, so that memory
  /// and arithmetic are busy at the same time.
  const char* ahead;
  int64_t ahead_stride;
};

template <typename Rows, int64_t kSteps = 1>
HWY_INLINE void ask_ahead(const char*& ahead, int64_t stride) {
  constexpr int64_t kBytes =
      kSteps * 2 * kChannels * sizeof(typename Rows::Element);
  HWY_UNROLL(4)
  for (int64_t offset = 0; offset < kBytes; offset += kLine) {
    hwy::Prefetch(ahead + offset);
  }
  ahead += kSteps * stride;
}

template <typename Sum, int64_t kGroup>
HWY_INLINE void clear(Sum (&sums)[kGroup][2]) {
  HWY_UNROLL(4)
  for (int64_t g = 0; g < kGroup; ++g) {
    sums[g][0] = sums[g][1] = hn::Zero(hn::DFromV<Sum>());
  }
}

/// `queries` is [step, query, kChannels], and `dots` [query, kMaxTile] of the
/// lanes of Rows::Sum.
template <typename Rows, int64_t kGroup>
HWY_NOINLINE void score_slice(
    const Slice slice, const void* queries, float* dots) {
  using Sum = typename Rows::Sum;
  constexpr int64_t kStepBytes = kChannels * sizeof(typename Rows::Element);
  const char* ahead = slice.ahead;
  const auto score_two = [&](const char* row, Sum(&folded)[kGroup]) HWY_ATTR {
    const auto* query = static_cast<const typename Rows::Factor*>(queries);
    const char* const end = row + slice.steps * kStepBytes;
    Sum sums[kGroup][2];
    clear(sums);
    // Apart from the loop, the first step needs no additions.
    ask_ahead<Rows>(ahead, slice.ahead_stride);
    Rows::score(row, slice.stride, query, sums);
    HWY_UNROLL(1)
    for (row += kStepBytes; row != end; row += kStepBytes) {
      query += kGroup * kChannels;
      ask_ahead<Rows>(ahead, slice.ahead_stride);
      Rows::score(row, slice.stride, query, sums);
    }
    HWY_UNROLL(4)
    for (int64_t g = 0; g < kGroup; ++g) {
      folded[g] = fold<uint32_t>(sums[g][0], sums[g][1]);
    }
  };
  for (int64_t t = 0; t < slice.tokens; t += 4) {
    Sum first[kGroup];
    Sum second[kGroup];
    score_two(slice.rows + t * slice.stride, first);
    score_two(slice.rows + (t + 2) * slice.stride, second);
    HWY_UNROLL(4)
    for (int64_t g = 0; g < kGroup; ++g) {
      store_four(fold<uint64_t>(first[g], second[g]), dots + g * kMaxTile + t);
    }
  }
}

/// Adds `factors[g]` times the tokens by `weights`, which is [query, kMaxTile],
/// to row g of `out`.
template <typename Rows, int64_t kGroup>
HWY_NOINLINE void mix_slice(
    const Slice slice,
    const void* weights,
    const float* factors,
    float* out,
    int64_t out_stride) {
  const char* ahead = slice.ahead;
  const auto* const first = static_cast<const typename Rows::Factor*>(weights);
  for (int64_t step = 0; step < slice.steps; ++step) {
    const char* row =
        slice.rows + step * kChannels * sizeof(typename Rows::Element);
    typename Rows::Sum sums[kGroup][2];
    clear(sums);
    HWY_UNROLL(1)
    for (const auto* weight = first; weight < first + slice.tokens;
         weight += 4) {
      ask_ahead<Rows, 2>(ahead, slice.ahead_stride);
      Rows::mix(row, slice.stride, weight, sums);
      Rows::mix(row + 2 * slice.stride, slice.stride, weight + 2, sums);
      row += 4 * slice.stride;
    }
    HWY_UNROLL(8)
    for (int64_t i = 0; i < 2 * kGroup; ++i) {
      float* to = out + i / 2 * out_stride + step * kChannels + i % 2 * kWidth;
      hn::Store(
          hn::MulAdd(
              as_floats(sums[i / 2][i % 2]),
              all(factors[i / 2]),
              hn::Load(kWide, to)),
          kWide,
          to);
    }
  }
}

struct Products {
  template <typename Rows>
  static constexpr Products of() {
    return {
        {score_slice<Rows, 1>,
         score_slice<Rows, 2>,
         score_slice<Rows, 3>,
         score_slice<Rows, 4>},
        {mix_slice<Rows, 1>,
         mix_slice<Rows, 2>,
         mix_slice<Rows, 3>,
         mix_slice<Rows, 4>},
        sizeof(typename Rows::Element)};
  }

  /// For each size of a group, from 1.
  void (*score[kMaxGroup])(Slice, const void*, float*);
  void (*mix[kMaxGroup])(Slice, const void*, const float*, float*, int64_t);
  int64_t element_bytes;
};

constexpr Products kFloatProducts = Products::of<FloatRows<float>>();

} // namespace attnquant::detail::kernels::HWY_NAMESPACE::wide
HWY_AFTER_NAMESPACE();

#endif
