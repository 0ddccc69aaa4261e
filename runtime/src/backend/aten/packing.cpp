#include "backend/aten/packing.h"

namespace attnquant::detail {
namespace {

at::Tensor float_codes(const at::Tensor& points, const NumberFormat& format) {
  const int m = format.mantissa_bits;
  const int sign = 1 << (format.bits() - 1);
  const at::Tensor size = points.abs();
  const at::Tensor normal = size.view(at::kInt).bitwise_right_shift(23 - m) -
                            ((127 - format.exponent_bias()) << m);
  const at::Tensor subnormal =
      (size * ((1 << m) / format.min_normal())).to(at::kInt);
  return at::where(size < format.min_normal(), subnormal, normal)
             .clamp_max(sign - 1) +
         points.signbit() * sign;
}

/// Reads a code's bits as those of a float16, and mends the exponent's bias.
at::Tensor float_points(const at::Tensor& codes, const NumberFormat& format) {
  const int ones = (1 << (format.bits() - 1)) - 1;
  const at::Tensor size = codes.bitwise_and(ones);
  at::Tensor points = size.to(at::kShort)
                          .bitwise_left_shift(10 - format.mantissa_bits)
                          .view(at::kHalf)
                          .to(at::kFloat) *
                      (1 << (15 - format.exponent_bias()));
  if (format.has_nan) {
    points.masked_fill_(size == ones, NAN);
  }
  return at::where(codes > ones, -points, points);
}

at::Tensor level_codes(const at::Tensor& points, const Levels& levels) {
  at::Tensor codes = points.signbit() * levels.count;
  for (int i = 1; i < levels.count; ++i) {
    codes += points.abs() >= levels.starts[i];
  }
  return codes;
}

at::Tensor level_points(const at::Tensor& codes, const Levels& levels) {
  const at::Tensor index = codes.bitwise_and(levels.count - 1);
  at::Tensor size = at::full_like(codes, levels.points[0], at::kFloat);
  for (int i = 1; i < levels.count; ++i) {
    size.masked_fill_(index == i, levels.points[i]);
  }
  return at::where(codes >= levels.count, -size, size);
}

/// Cuts each row's stream of bits anew: `count` fields of `from` bits become
/// fields of `to` bits.
at::Tensor regroup(const at::Tensor& fields, int64_t count, int from, int to) {
  if (from == to) {
    return fields;
  }
  const auto options =
      fields.options().dtype(count * from > 8 ? at::kLong : at::kByte);
  const at::Tensor words =
      fields.unflatten(-1, {fields.size(-1) / count, count})
          .to(options)
          .bitwise_left_shift(at::arange(0, count * from, from, options))
          .sum(-1, /*keepdim=*/true, options.dtype().toScalarType());
  return words.bitwise_right_shift(at::arange(0, count * from, to, options))
      .bitwise_and((1 << to) - 1)
      .to(at::kByte)
      .flatten(-2);
}

/// LibTorch has it from 2.7 on.
template <typename Type>
constexpr Type e8m0_type() {
  if constexpr (requires { Type::Float8_e8m0fnu; }) {
    return Type::Float8_e8m0fnu;
  } else {
    return Type::Byte;
  }
}

} // namespace

at::Tensor pack(const at::Tensor& points, const Grid& grid, Packing packing) {
  at::Tensor codes = grid.format.is_float() ? float_codes(points, grid.format)
                     : grid.levels          ? level_codes(points, *grid.levels)
                                            : points.to(at::kShort);
  codes = codes.bitwise_and((1 << packing.bits) - 1).to(at::kByte);
  if (const int64_t missing = packing.padded(codes.size(-1)) - codes.size(-1)) {
    codes = at::constant_pad_nd(codes, {0, missing});
  }
  return regroup(codes, packing.unit(), packing.bits, 8);
}

at::Tensor unpack(
    const at::Tensor& bytes,
    int64_t channels,
    const Grid& grid,
    Packing packing) {
  at::Tensor stream = bytes.view(at::kByte);
  if (const int64_t missing = packing.row_bytes(channels) - stream.size(-1)) {
    stream = at::constant_pad_nd(stream, {0, missing});
  }
  const at::Tensor codes =
      regroup(stream, packing.row_bytes(1), 8, packing.bits)
          .narrow(-1, 0, channels);
  if (grid.format.is_float()) {
    return float_points(codes, grid.format);
  }
  if (grid.levels) {
    return level_points(codes, *grid.levels);
  }
  if (grid.lo >= 0) {
    return codes.to(at::kFloat);
  }
  // Shifting an int8 to the right extends its sign.
  const int spare = 8 - packing.bits;
  return codes.bitwise_left_shift(spare)
      .view(at::kChar)
      .bitwise_right_shift(spare)
      .to(at::kFloat);
}

at::ScalarType code_type(const Grid& grid) {
  switch (grid.format.id) {
    case Format::kE4M3:
      return at::kFloat8_e4m3fn;
    case Format::kE5M2:
      return at::kFloat8_e5m2;
    default:
      return grid.has_signed_codes() ? at::kChar : at::kByte;
  }
}

at::ScalarType scale_type(const Grid& grid) {
  switch (grid.scale_format) {
    case ScaleFormat::kE4M3:
      return at::kFloat8_e4m3fn;
    case ScaleFormat::kE8M0:
      return e8m0_type<at::ScalarType>();
    case ScaleFormat::kFloat16:
      return at::kHalf;
    case ScaleFormat::kFloat32:
      break;
  }
  return at::kFloat;
}

// E8M0 is the exponent of a float32, and its highest code is NaN.

at::Tensor pack_scales(const at::Tensor& stored, const Grid& grid) {
  if (grid.scale_format != ScaleFormat::kE8M0) {
    return stored.to(scale_type(grid));
  }
  return stored.view(at::kInt).bitwise_right_shift(23).to(at::kByte).view(
      scale_type(grid));
}

at::Tensor unpack_scales(const at::Tensor& scales, const Grid& grid) {
  if (grid.scale_format != ScaleFormat::kE8M0) {
    return scales.view(scale_type(grid)).to(at::kFloat);
  }
  const at::Tensor exponents = scales.view(at::kByte).to(at::kInt);
  return exponents.bitwise_left_shift(23)
      .view(at::kFloat)
      .masked_fill(exponents == 0, 0x1p-127)
      .masked_fill(exponents == 255, NAN);
}

} // namespace attnquant::detail
