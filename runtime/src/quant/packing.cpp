#include "quant/packing.h"

#include "error.h"
#include "recipe/config_traits.h"

namespace attnquant::detail {
namespace {

/// Bit 3 is the sign.
at::Tensor e2m1_codes(const at::Tensor& points) {
  // 0, 0.5, 1, 1.5, 2, 3, 4 and 6 lie on three lines.
  const at::Tensor size = points.abs();
  const at::Tensor index = (size * 2).minimum(size + 2).minimum(size / 2 + 4);
  return (index + points.signbit() * 8).to(at::kByte);
}

at::Tensor e2m1_points(const at::Tensor& codes) {
  const at::Tensor index = codes.bitwise_and(7).to(at::kFloat);
  const at::Tensor size = (index / 2).maximum(index - 2).maximum(index * 2 - 8);
  return at::where(codes >= 8, -size, size);
}

void require_numbers(const at::Tensor& points) {
  constexpr const char* kMessage = "this format has no code for NaN";
  const at::Tensor has_nan = points.sum().isnan();
  if (!points.is_cpu()) {
    at::_assert_async(has_nan.logical_not(), kMessage);
  } else if (has_nan.item<bool>()) {
    throw_error(kMessage);
  }
}

} // namespace

Packing::Packing(const Config& cfg) : format_(cfg.format) {
  if (format_ == Format::kE4M3) {
    type_ = at::kFloat8_e4m3fn;
  } else if (format_ == Format::kE5M2) {
    type_ = at::kFloat8_e5m2;
  } else if (format_ == Format::kE2M1) {
    is_packed_ = true;
  } else if (format_ == Format::kInteger && cfg.num_bits <= 8) {
    type_ = integer_range(cfg).lo < 0 ? at::kChar : at::kByte;
    is_packed_ = cfg.num_bits <= 4;
  } else {
    fail("codes are for integers of up to 8 bits, e4m3, e5m2 and e2m1");
  }
}

at::Tensor Packing::pack(const at::Tensor& points) const {
  if (c10::isFloat8Type(type_)) {
    return points.to(type_);
  }
  require_numbers(points);
  if (!is_packed_) {
    return points.to(type_);
  }
  if (points.size(-1) % 2 != 0) {
    fail(
        "4-bit codes need an even number of channels, not {}", points.size(-1));
  }
  const at::Tensor codes =
      format_ == Format::kE2M1
          ? e2m1_codes(points)
          : points.to(type_).view(at::kByte).bitwise_and(15);
  const at::Tensor pairs = codes.unflatten(-1, {codes.size(-1) / 2, 2});
  return pairs.select(-1, 0) + pairs.select(-1, 1) * 16;
}

at::Tensor Packing::unpack(const at::Tensor& codes) const {
  if (!is_packed_ && !c10::isFloat8Type(type_)) {
    return convert(codes);
  }
  // Converts each possible byte once. An entry holds one float or two.
  const at::Tensor table =
      convert(at::arange(256, codes.options().dtype(at::kByte)))
          .view(is_packed_ ? at::kDouble : at::kFloat);
  at::DimVector sizes(codes.sizes());
  sizes.back() *= is_packed_ ? 2 : 1;
  return table.index_select(0, codes.view(at::kByte).to(at::kInt).flatten())
      .view(at::kFloat)
      .view(sizes);
}

at::Tensor Packing::convert(const at::Tensor& codes) const {
  if (!is_packed_) {
    return codes.view(type_).to(at::kFloat);
  }
  // Shifting an int8 to the right extends its sign.
  const at::Tensor bytes = codes.view(type_);
  const at::Tensor halves = at::stack({bytes.bitwise_left_shift(4), bytes}, -1)
                                .bitwise_right_shift(4)
                                .flatten(-2);
  return format_ == Format::kE2M1 ? e2m1_points(halves) : halves.to(at::kFloat);
}

} // namespace attnquant::detail
