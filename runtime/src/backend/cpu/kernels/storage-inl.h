// Loads and stores for each dtype. A step moves two vectors of floats, in an
// order that suits the dtype; `load_table` gives float entries in that order.
//
// Highway includes this file once for each target.
#if defined(ATTNQUANT_STORAGE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTNQUANT_STORAGE_INL_H
#undef ATTNQUANT_STORAGE_INL_H
#else
#define ATTNQUANT_STORAGE_INL_H
#endif

#include "backend/cpu/kernels/kernels.h"

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// A step is then no longer than an NVFP4 block.
using FloatTag = hn::CappedTag<float, 8>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;

constexpr FloatTag kF;
constexpr IntTag kI;
constexpr int64_t kLanes = hn::MaxLanes(kF);
constexpr int64_t kStep = 2 * kLanes;

constexpr int32_t kMagnitudeMask = 0x7fffffff;
constexpr int32_t kExponentMask = 0x7f800000;

HWY_INLINE Floats splat(float value) {
  return hn::Set(kF, value);
}
HWY_INLINE Ints splat_bits(int32_t value) {
  return hn::Set(kI, value);
}
HWY_INLINE Ints bits_of(Floats v) {
  return hn::BitCast(kI, v);
}
HWY_INLINE Floats from_bits(Ints v) {
  return hn::BitCast(kF, v);
}
HWY_INLINE Ints high_to_low_half(Ints v) {
  const hn::RebindToUnsigned<FloatTag> tag;
  return hn::BitCast(kI, hn::ShiftRight<16>(hn::BitCast(tag, v)));
}

struct Pair {
  Floats first;
  Floats second;
};

struct Float32 {
  using Element = float;

  static HWY_INLINE Pair load(const float* from) {
    return {hn::LoadU(kF, from), hn::LoadU(kF, from + kLanes)};
  }
  static HWY_INLINE void store(Pair v, float* to) {
    hn::StoreU(v.first, kF, to);
    hn::StoreU(v.second, kF, to + kLanes);
  }
  static HWY_INLINE Pair load_table(const float* from) {
    return load(from);
  }
  static HWY_INLINE void store_table(Pair v, float* to) {
    store(v, to);
  }
};

/// Two 16-bit values lie in each 32-bit lane. Splitting them into even and odd
/// ones takes no shuffle.
struct EvenOdd {
  using Element = uint16_t;

  static HWY_INLINE Ints load_lanes(const uint16_t* from) {
    Ints lanes;
    std::memcpy(static_cast<void*>(&lanes), from, kStep * sizeof(uint16_t));
    return lanes;
  }
  static HWY_INLINE void store_lanes(Ints lanes, uint16_t* to) {
    std::memcpy(to, &lanes, kStep * sizeof(uint16_t));
  }
  static HWY_INLINE Pair load_table(const float* from) {
    Pair v;
    hn::LoadInterleaved2(kF, from, v.first, v.second);
    return v;
  }
  static HWY_INLINE void store_table(Pair v, float* to) {
    hn::StoreInterleaved2(v.first, v.second, kF, to);
  }
};

struct BFloat16 : EvenOdd {
  static HWY_INLINE Pair load(const uint16_t* from) {
    const Ints lanes = load_lanes(from);
    return {
        from_bits(hn::ShiftLeft<16>(lanes)),
        from_bits(hn::And(lanes, splat_bits(~0xffff)))};
  }

  // Rounds both halves of a lane at once. A NaN here has an empty low half,
  // since it is the default one or came from a bfloat16, so it cannot carry.
  static HWY_INLINE void store(Pair v, uint16_t* to) {
    const hn::Repartition<uint16_t, FloatTag> tag;
    const hn::Repartition<int16_t, FloatTag> signed_tag;
    const auto halves = [&](Ints lanes)
                            HWY_ATTR { return hn::BitCast(tag, lanes); };
    const Ints even = bits_of(v.first);
    const Ints odd = bits_of(v.second);
    const auto kept = hn::OddEven(halves(odd), halves(high_to_low_half(even)));
    const auto cut = hn::OddEven(halves(hn::ShiftLeft<16>(odd)), halves(even));
    // The top bit of (cut + is_odd + 0x7fff) / 2 says whether to round up.
    const auto threshold =
        hn::Add(hn::And(kept, hn::Set(tag, 1)), hn::Set(tag, 0x7ffe));
    const auto up = hn::ShiftRight<15>(
        hn::BitCast(signed_tag, hn::AverageRound(cut, threshold)));
    hn::StoreU(hn::Sub(kept, hn::BitCast(tag, up)), tag, to);
  }
};

/// A step may round a finite float16 up past its range. Inf and NaN stay.
HWY_INLINE Floats saturate_to_half(Floats v) {
  const Floats size = hn::Abs(v);
  const auto is_past = hn::And(
      hn::Gt(size, splat(kHalf.max)),
      hn::Lt(size, from_bits(splat_bits(kExponentMask))));
  return hn::IfThenElse(is_past, hn::CopySignToAbs(splat(kHalf.max), v), v);
}

#undef ATTNQUANT_CONVERTS_FLOAT16
#define ATTNQUANT_CONVERTS_FLOAT16 (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)

#if ATTNQUANT_CONVERTS_FLOAT16

struct Float16 : Float32 {
  using Element = hwy::float16_t;
  static constexpr hn::Rebind<Element, FloatTag> kTag{};

  static HWY_INLINE Pair load(const Element* from) {
    return {
        hn::PromoteTo(kF, hn::LoadU(kTag, from)),
        hn::PromoteTo(kF, hn::LoadU(kTag, from + kLanes))};
  }
  static HWY_INLINE void store(Pair v, Element* to) {
    hn::StoreU(hn::DemoteTo(kTag, saturate_to_half(v.first)), kTag, to);
    hn::StoreU(
        hn::DemoteTo(kTag, saturate_to_half(v.second)), kTag, to + kLanes);
  }
};

#else

/// Highway's own emulation does not keep inf and NaN in every release.
struct Float16 : EvenOdd {
  static constexpr int32_t kRebias = (127 - 15) << 23;

  static HWY_INLINE Floats widen(Ints half) {
    const Ints magnitude = hn::And(half, splat_bits(0x7fff));
    const Ints shifted = hn::ShiftLeft<13>(magnitude);
    Ints bits = hn::IfThenElse(
        hn::Gt(magnitude, splat_bits(0x7bff)),
        hn::Or(shifted, splat_bits(kExponentMask)),
        hn::Add(shifted, splat_bits(kRebias)));
    bits = hn::IfThenElse(
        hn::Lt(magnitude, splat_bits(0x400)),
        bits_of(hn::Mul(hn::ConvertTo(kF, magnitude), splat(0x1p-24f))),
        bits);
    return hn::CopySignToAbs(
        from_bits(bits), from_bits(hn::ShiftLeft<16>(half)));
  }

  static HWY_INLINE Ints narrow(Floats value) {
    const Ints magnitude = bits_of(hn::Abs(saturate_to_half(value)));
    const Ints finite = hn::Min(magnitude, bits_of(splat(65536)));
    const Ints odd = hn::And(hn::ShiftRight<13>(finite), splat_bits(1));
    Ints half = hn::ShiftRight<13>(
        hn::Add(hn::Add(finite, splat_bits(0xfff - kRebias)), odd));
    // Next to 0.5, a float has the spacing of a subnormal half.
    const Floats anchor = splat(0.5f);
    half = hn::IfThenElse(
        hn::Lt(finite, bits_of(splat(0x1p-14f))),
        hn::Sub(bits_of(hn::Add(from_bits(finite), anchor)), bits_of(anchor)),
        half);
    half = hn::IfThenElse(
        hn::Gt(magnitude, splat_bits(kExponentMask)), splat_bits(0x7e00), half);
    return hn::Or(
        half, hn::And(high_to_low_half(bits_of(value)), splat_bits(0x8000)));
  }

  static HWY_INLINE Pair load(const uint16_t* from) {
    const Ints lanes = load_lanes(from);
    return {widen(lanes), widen(high_to_low_half(lanes))};
  }
  static HWY_INLINE void store(Pair v, uint16_t* to) {
    store_lanes(
        hn::Or(narrow(v.first), hn::ShiftLeft<16>(narrow(v.second))), to);
  }
};

#endif

/// The last values of a row, padded with zeros to a whole step.
template <typename T>
struct Padded {
  Padded() = default;
  Padded(const T* from, int64_t count) {
    std::memcpy(values, from, count * sizeof(T));
  }
  void copy_to(T* to, int64_t count) const {
    std::memcpy(to, values, count * sizeof(T));
  }

  T values[kStep] = {};
};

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

template <typename Storage>
HWY_INLINE void widen_row(const void* from, int64_t count, float* to) {
  const auto* in = static_cast<const typename Storage::Element*>(from);
  int64_t i = 0;
  HWY_UNROLL(1)
  for (; i + kStep <= count; i += kStep) {
    Storage::store_table(Storage::load(in + i), to + i);
  }
  if (i < count) {
    Padded<float> last;
    Storage::store_table(
        Storage::load(Padded(in + i, count - i).values), last.values);
    last.copy_to(to + i, count - i);
  }
}

template <typename Storage>
HWY_INLINE void narrow_row(const float* from, int64_t count, void* to) {
  auto* out = static_cast<typename Storage::Element*>(to);
  int64_t i = 0;
  HWY_UNROLL(1)
  for (; i + kStep <= count; i += kStep) {
    Storage::store(Storage::load_table(from + i), out + i);
  }
  if (i < count) {
    Padded<typename Storage::Element> last;
    Storage::store(
        Storage::load_table(Padded(from + i, count - i).values), last.values);
    last.copy_to(out + i, count - i);
  }
}

} // namespace attnquant::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
