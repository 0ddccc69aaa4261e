// Between the points of a grid, and the bits that store them.
//
// Highway includes this file once for each target.
#if defined(ATTNQUANT_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTNQUANT_CODES_INL_H
#undef ATTNQUANT_CODES_INL_H
#else
#define ATTNQUANT_CODES_INL_H
#endif

#include "backend/cpu/kernels/formats-inl.h"

#include <algorithm>
#include <bit>

HWY_BEFORE_NAMESPACE();
namespace attnquant::detail::kernels::HWY_NAMESPACE {

static_assert(std::endian::native == std::endian::little);

/// The functions below write up to this many entries past their count, and
/// those that take bytes or halves also read them.
constexpr int64_t kCodeSlack = 128;

/// Its low bits are clear, as BFloat16::store needs them.
constexpr int16_t kHalfNan = 0x7e00;

/// The bits of values that `format` holds exactly. NaN becomes all ones.
HWY_INLINE Ints float_code(const NumberFormat& format, Floats v) {
  const Floats size = hn::Abs(v);
  const int m = format.mantissa_bits;
  const Ints normal = hn::Sub(
      hn::ShiftRightSame(bits_of(size), 23 - m),
      splat_bits((127 - format.exponent_bias()) << m));
  const Ints subnormal = hn::NearestInt(
      hn::Mul(size, splat(static_cast<float>(1 << m) / format.min_normal())));
  const auto is_subnormal = hn::Lt(size, splat(format.min_normal()));
  const Ints sign = splat_bits(1 << (format.bits() - 1));
  return hn::Or(
      hn::Min(
          hn::IfThenElse(hn::RebindMask(kI, is_subnormal), subnormal, normal),
          hn::Sub(sign, splat_bits(1))),
      hn::And(hn::BroadcastSignBit(bits_of(v)), sign));
}

HWY_INLINE Ints level_code(const Levels& levels, Floats point) {
  Ints code =
      hn::And(hn::BroadcastSignBit(bits_of(point)), splat_bits(levels.count));
  for (int i = 1; i < levels.count; ++i) {
    const auto is_past = hn::Ge(hn::Abs(point), splat(levels.starts[i]));
    code = hn::Sub(code, hn::VecFromMask(kI, hn::RebindMask(kI, is_past)));
  }
  return code;
}

/// Takes a byte for each code. `count` is a multiple of the packing's unit.
HWY_INLINE void pack_codes(
    const uint8_t* codes, int64_t count, int bits, uint8_t* out) {
  const auto pack_eight = [&](int64_t i) {
    uint64_t x = 0;
    std::memcpy(&x, codes + i, 8);
    constexpr uint64_t kBytes = 0x00ff00ff00ff00ff;
    constexpr uint64_t kPairs = 0x0000ffff0000ffff;
    x = (x & kBytes) | (x >> 8 & kBytes) << bits;
    x = (x & kPairs) | (x >> 16 & kPairs) << 2 * bits;
    return (x & 0xffffffff) | (x >> 32) << 4 * bits;
  };
  for (int64_t i = 0; i < count; i += 8) {
    const uint64_t x = pack_eight(i);
    std::memcpy(out + i / 8 * bits, &x, 8);
  }
}

/// Gives each code of a stream a byte of its own. That of a level is its point.
class Unpacker {
 public:
  Unpacker(const Grid& grid, int bits)
      : bits_(bits), is_signed_(grid.has_signed_codes()) {
    // A lane of 16 bits takes one code, or two that are looked up.
    const int width = bits < 4 ? 2 * bits : bits;
    const int sign = bits <= 4 ? (1 << bits) / 2 : 0;
    for (int i = 0; i < 16; ++i) {
      const int size = i & (sign - 1);
      const int number = grid.levels
                             ? static_cast<int>(grid.levels->points[size]) *
                                   (i & sign ? -1 : 1)
                         : is_signed_ ? size - (i & sign)
                                      : i;
      numbers[i] = static_cast<uint8_t>(number);
      const int byte = i * width / 8;
      const int bit = i * width % 8;
      // A product's low half moves one code to the top of its lane. Its high
      // half moves two to the bottom, but only from further up.
      const bool is_raised = bits < 4 && bit == 0;
      sources_[i] =
          static_cast<uint16_t>(byte * 0x101 + (is_raised ? 0 : 0x100));
      factors_[i] = static_cast<uint16_t>(
          1 << (is_raised ? 8 : 16 - bit - (bits < 4 ? 0 : bits)));
    }
  }

  /// Reads no byte past the codes.
  HWY_INLINE void run(const uint8_t* in, int64_t count, uint8_t* out) const {
    if (bits_ == 4) {
      run_nibbles(in, count, out);
    } else if (bits_ == 8) {
      std::memcpy(out, in, count);
    } else if (bits_ == 3) {
      run_pairs<3>(in, count, out);
    } else if (bits_ == 2) {
      run_pairs<2>(in, count, out);
    } else {
      run_any_width(in, count, out);
    }
  }

  /// What each code of up to four bits becomes.
  HWY_ALIGN uint8_t numbers[16];

 private:
  /// Calls `action` for each `codes` codes, with kLoaded bytes that it may
  /// read.
  template <int64_t kLoaded, typename Action>
  HWY_INLINE void walk(
      const uint8_t* in,
      int64_t count,
      int64_t codes,
      const Action& action) const {
    const int64_t bytes = count * bits_ / 8;
    const int64_t stride = codes * bits_ / 8;
    int64_t at = 0;
    int64_t i = 0;
    for (; at + kLoaded <= bytes; at += stride, i += codes) {
      action(in + at, i);
    }
    for (; i < count; at += stride, i += codes) {
      uint8_t last[kLoaded] = {};
      std::memcpy(last, in + at, bytes - at);
      action(last, i);
    }
  }

  HWY_INLINE void run_nibbles(
      const uint8_t* in, int64_t count, uint8_t* out) const {
    const hn::ScalableTag<uint8_t> tag;
    const hn::Repartition<uint64_t, decltype(tag)> eights;
    constexpr int64_t kBytes = hn::MaxLanes(tag);
    // Interleaving works within 128 bits. It gives the order of the stream if
    // each 128 bits take eight bytes from either half of the vector.
    const auto lane = hn::Iota(eights, 0);
    const auto order = hn::IndicesFromVec(
        eights,
        hn::Add(
            hn::ShiftRight<1>(lane),
            hn::IfThenElseZero(
                hn::TestBit(lane, hn::Set(eights, 1)),
                hn::Set(eights, kBytes / 16))));
    const auto table = hn::LoadDup128(tag, numbers);
    walk<kBytes>(
        in, count, 2 * kBytes, [&](const uint8_t* from, int64_t i) HWY_ATTR {
          const auto x = hn::BitCast(
              tag,
              hn::TableLookupLanes(
                  hn::BitCast(eights, hn::LoadU(tag, from)), order));
          const auto low =
              hn::TableLookupBytes(table, hn::And(x, hn::Set(tag, 15)));
          const auto high = hn::TableLookupBytes(table, hn::ShiftRight<4>(x));
          hn::StoreU(hn::InterleaveLower(tag, low, high), tag, out + i);
          hn::StoreU(
              hn::InterleaveUpper(tag, low, high), tag, out + i + kBytes);
        });
  }

  template <int kBits>
  HWY_NOINLINE void run_pairs(
      const uint8_t* in, int64_t count, uint8_t* out) const {
    const hn::CappedTag<uint16_t, 16> tag;
    const hn::Repartition<uint8_t, decltype(tag)> byte_tag;
    const auto sources = hn::LoadU(tag, sources_);
    const auto factors = hn::LoadU(tag, factors_);
    const auto table = hn::LoadDup128(byte_tag, numbers);
    const auto mask = hn::Set(byte_tag, (1 << kBits) - 1);
    constexpr int64_t kCodes = hn::MaxLanes(byte_tag);
    constexpr int64_t kBytes = kCodes * kBits / 8;
    const auto unpack = [&](const uint8_t* from, uint8_t* to) HWY_ATTR {
      const auto first = hn::MulHigh(
          hn::TableLookupBytes(hn::LoadDup128(byte_tag, from), sources),
          factors);
      const auto codes = hn::OddEven(
          hn::BitCast(byte_tag, hn::ShiftLeft<8 - kBits>(first)),
          hn::BitCast(byte_tag, first));
      hn::StoreU(
          hn::TableLookupBytes(table, hn::And(codes, mask)), byte_tag, to);
    };
    walk<3 * kBytes + 16>(
        in, count, 4 * kCodes, [&](const uint8_t* from, int64_t i) HWY_ATTR {
          HWY_UNROLL(4)
          for (int64_t part = 0; part < 4; ++part) {
            unpack(from + part * kBytes, out + i + part * kCodes);
          }
        });
  }

  HWY_NOINLINE void run_any_width(
      const uint8_t* in, int64_t count, uint8_t* out) const {
    const hn::CappedTag<int16_t, 16> tag;
    const hn::RebindToUnsigned<decltype(tag)> unsigned_tag;
    const hn::Repartition<uint8_t, decltype(tag)> byte_tag;
    const hn::Rebind<int8_t, decltype(tag)> code_tag;
    const auto sources = hn::LoadU(unsigned_tag, sources_);
    const auto factors = hn::LoadU(unsigned_tag, factors_);
    const auto mask =
        hn::Set(tag, static_cast<int16_t>(is_signed_ ? -1 : (1 << bits_) - 1));
    const int shift = 16 - bits_;
    walk<16>(
        in,
        count,
        hn::MaxLanes(tag),
        [&](const uint8_t* from, int64_t i) HWY_ATTR {
          const auto pairs =
              hn::TableLookupBytes(hn::LoadDup128(byte_tag, from), sources);
          const auto top = hn::BitCast(tag, hn::Mul(pairs, factors));
          hn::StoreU(
              hn::DemoteTo(
                  code_tag, hn::And(hn::ShiftRightSame(top, shift), mask)),
              code_tag,
              reinterpret_cast<int8_t*>(out + i));
        });
  }

  int bits_;
  bool is_signed_;
  uint16_t sources_[16];
  uint16_t factors_[16];
};

/// A float code's bits, moved into a float16, are its value over this.
constexpr float half_factor(const NumberFormat& format) {
  return static_cast<float>(1 << (15 - format.exponent_bias()));
}

template <bool kKeepsNan>
HWY_INLINE void codes_to_halves(
    const NumberFormat& format,
    const uint8_t* codes,
    int64_t count,
    uint16_t* out) {
  const hn::ScalableTag<int16_t> tag;
  const hn::Rebind<uint8_t, decltype(tag)> code_tag;
  const int to_top = 16 - format.bits();
  const int back = kHalf.exponent_bits - format.exponent_bits;
  const auto size_mask =
      hn::Set(tag, static_cast<int16_t>(0x7fff >> to_top << to_top >> back));
  const auto mask = hn::Or(size_mask, hn::Set(tag, INT16_MIN));
  const auto nan = hn::Set(tag, format.has_nan ? kHalfNan : 0);
  for (int64_t i = 0; i < count; i += hn::MaxLanes(tag)) {
    const auto code = hn::PromoteTo(tag, hn::LoadU(code_tag, codes + i));
    auto half = hn::And(
        hn::ShiftRightSame(hn::ShiftLeftSame(code, to_top), back), mask);
    if constexpr (kKeepsNan) {
      half = hn::Or(
          half,
          hn::IfThenElseZero(hn::Eq(hn::And(half, size_mask), size_mask), nan));
    }
    hn::StoreU(half, tag, reinterpret_cast<int16_t*>(out + i));
  }
}

/// Takes a byte for each code.
static HWY_NOINLINE void float_points(
    const NumberFormat& format,
    const uint8_t* codes,
    int64_t count,
    float* out) {
  constexpr int64_t kAtOnce = 256;
  const Floats factor = splat(half_factor(format));
  HWY_ALIGN uint16_t halves[kAtOnce];
  for (int64_t first = 0; first < count; first += kAtOnce) {
    const int64_t part = std::min(kAtOnce, count - first);
    codes_to_halves<true>(format, codes + first, part, halves);
    for (int64_t i = 0; i < part; i += kStep) {
      const Pair v =
          Float16::load(reinterpret_cast<Float16::Element*>(halves + i));
      Float16::store_table(
          {hn::Mul(v.first, factor), hn::Mul(v.second, factor)},
          out + first + i);
    }
  }
}

HWY_INLINE void integer_points(
    bool is_signed, const uint8_t* codes, int64_t count, float* out) {
  const hn::Rebind<int8_t, FloatTag> code_tag;
  const Ints mask = splat_bits(is_signed ? -1 : 0xff);
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto code =
        hn::LoadU(code_tag, reinterpret_cast<const int8_t*>(codes + i));
    hn::StoreU(
        hn::ConvertTo(kF, hn::And(hn::PromoteTo(kI, code), mask)), kF, out + i);
  }
}

/// Those of a row must be written in order.
HWY_INLINE void write_zero_point(
    const Strided& plane, int bits, int64_t row, int64_t block, int value) {
  const int64_t byte = block * bits / 8;
  const int shift = static_cast<int>(block * bits % 8);
  const int field = (value & ((1 << bits) - 1)) << shift;
  uint8_t& first = *plane.at<uint8_t>(row, byte);
  first = static_cast<uint8_t>(shift == 0 ? field : first | field);
  if (shift + bits > 8) {
    *plane.at<uint8_t>(row, byte + 1) = static_cast<uint8_t>(field >> 8);
  }
}

HWY_INLINE float read_zero_point(
    const Strided& plane, const RowFormat& format, int64_t row, int64_t block) {
  const int bits = format.packing.zero_point_bits;
  const int64_t byte = block * bits / 8;
  const int shift = static_cast<int>(block * bits % 8);
  const int next = shift + bits > 8 ? *plane.at<uint8_t>(row, byte + 1) : 0;
  const int field =
      (*plane.at<uint8_t>(row, byte) | next << 8) >> shift & ((1 << bits) - 1);
  const int sign = format.grid.lo < 0 ? 1 << (bits - 1) : 0;
  return static_cast<float>((field ^ sign) - sign);
}

/// The bits that store a scale.
HWY_INLINE Ints scale_code(ScaleFormat format, Floats stored) {
  switch (format) {
    case ScaleFormat::kE4M3:
      return float_code(kE4M3, stored);
    case ScaleFormat::kFloat16:
      return hn::IfThenElse(
          hn::RebindMask(kI, hn::IsNaN(stored)),
          splat_bits(kHalfNan),
          float_code(kHalf, stored));
    case ScaleFormat::kE8M0:
      return hn::ShiftRight<23>(bits_of(stored));
    case ScaleFormat::kFloat32:
      break;
  }
  return bits_of(stored);
}

/// From adjacent stored scales to what `from_grid` takes.
HWY_INLINE void read_scales(
    const Grid& grid,
    float tensor_scale,
    const uint8_t* stored,
    int64_t count,
    float* out) {
  switch (grid.scale_format) {
    case ScaleFormat::kFloat32:
      return widen_row<Float32>(stored, count, out);
    case ScaleFormat::kFloat16:
      return widen_row<Float16>(stored, count, out);
    case ScaleFormat::kE4M3:
      float_points(kE4M3, stored, count, out);
      break;
    case ScaleFormat::kE8M0:
      for (int64_t i = 0; i < count; i += kLanes) {
        const hn::Rebind<uint8_t, FloatTag> code_tag;
        const Ints bits = hn::ShiftLeft<23>(
            hn::PromoteTo(kI, hn::LoadU(code_tag, stored + i)));
        // The highest mantissa bit makes 2^-127 of 0, and NaN of 255.
        const auto is_end = hn::Or(
            hn::Eq(bits, splat_bits(0)),
            hn::Eq(bits, splat_bits(kExponentMask)));
        hn::StoreU(
            from_bits(
                hn::Or(bits, hn::IfThenElseZero(is_end, splat_bits(1 << 22)))),
            kF,
            out + i);
      }
      break;
  }
  for (int64_t i = 0; i < count; i += kLanes) {
    hn::StoreU(
        factor_of(grid, hn::LoadU(kF, out + i), tensor_scale), kF, out + i);
  }
}

} // namespace attnquant::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
