// The Hadamard transform: butterflies at strides 1, 2, 4 and so on.
//
// Highway includes this file once for each target.
#if defined(ATTNQUANT_HADAMARD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTNQUANT_HADAMARD_INL_H
#undef ATTNQUANT_HADAMARD_INL_H
#else
#define ATTNQUANT_HADAMARD_INL_H
#endif

#include "backend/cpu/kernels/storage-inl.h"

#include <cmath>

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE {

/// The butterflies whose partners share a vector. The products with 1 and -1
/// are exact, fused or not.
HWY_INLINE Floats within_vector(Floats v, int64_t size) {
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
  return v;
}

constexpr int64_t kVectorsAtOnce = 8;
constexpr int64_t kHadamardStep = kVectorsAtOnce * kLanes;

HWY_INLINE void butterfly(Floats& a, Floats& b) {
  const Floats sum = hn::Add(a, b);
  b = hn::Sub(a, b);
  a = sum;
}

/// The strides below kHadamardStep, in registers.
HWY_INLINE void short_strides(
    const float* from, float* to, int64_t size, Floats scale) {
  Floats v[kVectorsAtOnce];
  HWY_UNROLL(8)
  for (int64_t i = 0; i < kVectorsAtOnce; ++i) {
    v[i] = within_vector(hn::LoadU(kF, from + i * kLanes), size);
  }
  HWY_UNROLL(3)
  for (int64_t stride = 1; stride < kVectorsAtOnce; stride *= 2) {
    if (stride * kLanes < size) {
      HWY_UNROLL(4)
      for (int64_t i = 0; i < kVectorsAtOnce / 2; ++i) {
        butterfly(v[i + (i & -stride)], v[i + (i & -stride) + stride]);
      }
    }
  }
  HWY_UNROLL(8)
  for (int64_t i = 0; i < kVectorsAtOnce; ++i) {
    hn::StoreU(
        size > kHadamardStep ? v[i] : hn::Mul(v[i], scale),
        kF,
        to + i * kLanes);
  }
}

HWY_INLINE float rotation_scale(int64_t size) {
  return static_cast<float>(1 / std::sqrt(size));
}

/// Transforms each run of `size` values. `to` may be `from`, and both have room
/// up to a multiple of kHadamardStep.
HWY_INLINE void rotate_runs(
    const float* from, float* to, int64_t count, int64_t size, Floats scale) {
  for (int64_t i = 0; i < count; i += kHadamardStep) {
    // With a constant size, the usual case has no branches.
    if (size > kHadamardStep) {
      short_strides(from + i, to + i, 2 * kHadamardStep, scale);
    } else if (size == kHadamardStep) {
      short_strides(from + i, to + i, kHadamardStep, scale);
    } else {
      short_strides(from + i, to + i, size, scale);
    }
  }
  for (int64_t stride = kHadamardStep; stride < size; stride *= 2) {
    const Floats factor = 2 * stride == size ? scale : splat(1);
    for (int64_t i = 0; i < count / 2; i += kLanes) {
      float* low = to + i + (i & -stride);
      Floats a = hn::LoadU(kF, low);
      Floats b = hn::LoadU(kF, low + stride);
      butterfly(a, b);
      hn::StoreU(hn::Mul(a, factor), kF, low);
      hn::StoreU(hn::Mul(b, factor), kF, low + stride);
    }
  }
}

} // namespace attnquant::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
