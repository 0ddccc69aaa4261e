// The Hadamard transform: butterflies at strides 1, 2, 4 and so on.
//
// Highway includes this file once for each target.
#if defined(ATTNQUANT_HADAMARD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTNQUANT_HADAMARD_INL_H
#undef ATTNQUANT_HADAMARD_INL_H
#else
#define ATTNQUANT_HADAMARD_INL_H
#endif

#include "kernels/tile-inl.h"

#include <algorithm>
#include <cmath>

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE {

/// The butterflies whose partners share a vector. The products with 1 and -1
/// are exact, fused or not.
HWY_INLINE Floats within_vector(Floats v, [[maybe_unused]] int64_t size) {
#if HWY_TARGET != HWY_SCALAR
  const auto signs = [](int32_t stride) HWY_ATTR {
    const auto is_second = hn::TestBit(hn::Iota(kI, 0), splat_bits(stride));
    return hn::IfThenElse(hn::RebindMask(kF, is_second), splat(-1), splat(1));
  };
  if (size > 1) {
    v = hn::MulAdd(v, signs(1), hn::Reverse2(kF, v));
  }
  if (size > 2) {
    v = hn::MulAdd(v, signs(2), hn::Shuffle1032(v));
  }
#if HWY_MAX_BYTES > 16
  if (size > 4) {
    v = hn::MulAdd(v, signs(4), hn::SwapAdjacentBlocks(v));
  }
#endif
#endif
  return v;
}

HWY_INLINE Pair butterfly(Pair v) {
  return {hn::Add(v.first, v.second), hn::Sub(v.first, v.second)};
}

/// In place. `values` holds at least one whole step.
HWY_INLINE void butterflies(float* values, int64_t size) {
  for (int64_t i = 0; i < size; i += kStep) {
    Pair v = Float32::load(values + i);
    v = {within_vector(v.first, size), within_vector(v.second, size)};
    Float32::store(size > kLanes ? butterfly(v) : v, values + i);
  }
  for (int64_t stride = kStep; stride < size; stride *= 2) {
    for (int64_t i = 0; i < size / 2; i += kStep) {
      float* low = values + i + (i & -stride);
      const Pair a = Float32::load(low);
      const Pair b = Float32::load(low + stride);
      const Pair first = butterfly({a.first, b.first});
      const Pair second = butterfly({a.second, b.second});
      Float32::store({first.first, second.first}, low);
      Float32::store({first.second, second.second}, low + stride);
    }
  }
}

/// `kSize` is the length of a row, or 0 for any length.
template <typename Storage, int64_t kSize>
HWY_NOINLINE void hadamard_rows(const Tile tile) {
  const int64_t size = kSize > 0 ? kSize : tile.columns;
  const bool is_short = size < kStep;
  const Floats scale = splat(static_cast<float>(1 / std::sqrt(size)));
  HWY_ALIGN float values[kSize > 0 ? kSize : kMaxHadamardSize];
  for (int64_t row = 0; row < tile.rows; ++row) {
    const auto* in = in_row<Storage>(tile, row);
    auto* out = out_row<Storage>(tile, row);
    Padded<typename Storage::Element> short_row;
    if (is_short) {
      short_row = {in, size};
    }
    for (int64_t i = 0; i < size; i += kStep) {
      Storage::store_table(
          Storage::load(is_short ? short_row.values : in + i), values + i);
    }
    butterflies(values, size);
    for (int64_t i = 0; i < size; i += kStep) {
      const Pair v = Storage::load_table(values + i);
      Storage::store(
          {hn::Mul(v.first, scale), hn::Mul(v.second, scale)},
          is_short ? short_row.values : out + i);
    }
    if (is_short) {
      short_row.copy_to(out, size);
    }
  }
}

/// With the usual head sizes known, the compiler unrolls the loops.
template <typename Storage>
void hadamard_tile(const Tile& tile) {
  switch (tile.columns) {
    case 64:
      return hadamard_rows<Storage, 64>(tile);
    case 128:
      return hadamard_rows<Storage, 128>(tile);
    default:
      return hadamard_rows<Storage, 0>(tile);
  }
}

} // namespace attnquant::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
