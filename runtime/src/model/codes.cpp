// `encode` and `decode`: a codec's codes in the layout that users were
// promised.
#include <attnquant/codes.h>

#include "backend/aten/arithmetic.h"
#include "backend/aten/packing.h"
#include "base/error.h"
#include "model/quantizer.h"
#include "scheme/layout.h"

namespace attnquant {
namespace detail {
namespace {

/// A byte for each code, or for two.
Packing public_packing(const Codec& codec) {
  const Scheme& scheme = codec.scheme();
  if (scheme.code_bits > 8 ||
      (scheme.grid.format.is_float() && scheme.code_bits == 6)) {
    fail("codes are for integers of up to 8 bits, e4m3, e5m2 and e2m1");
  }
  if (scheme.grid.levels) {
    fail(
        "only attnquant reads the codes of {} levels; use a KvCache or --pack",
        scheme.grid.format.name);
  }
  codec.require_codes();
  if (scheme.keeps_tokens) {
    fail(
        "exact tokens have no codes; use a KvCache, or remove keep_first and "
        "keep_last and leave those tokens out of what you encode");
  }
  return {scheme.code_bits <= 4 ? 4 : 8};
}

Encoded encode_canonical(
    const Codec& codec, const at::Tensor& x, const Layout& axes) {
  const Grid& grid = codec.grid();
  CodeLayout layout{public_packing(codec), axes.head_axes()};
  at::DimVector sizes(x.sizes());
  if (sizes.back() % layout.packing.unit() != 0) {
    fail("4-bit codes need an even number of channels, not {}", sizes.back());
  }
  sizes.back() = layout.packing.row_bytes(sizes.back());
  const Groups groups = Groups::of_scales(codec.cfg(), x.sizes());
  const auto empty = [&](at::IntArrayRef shape, at::ScalarType type) {
    return axes.empty(shape, x.options().dtype(type));
  };
  Codes codes{
      empty(sizes, layout.packing.bits == 4 ? at::kByte : code_type(grid)),
      empty(groups.shape, scale_type(grid)),
      codec.cfg().qscheme ? empty(groups.shape, code_type(grid))
                          : at::Tensor()};
  if (const at::Tensor is_nan = codec.encode(x, layout, codes);
      is_nan.defined() && grid.loses_nan()) {
    refuse_if(is_nan.any(), "this format has no code for NaN");
  }
  // Copies, since the caller may write to them.
  if (const Scales& own = codec.scales(); own.stored.defined()) {
    codes.scale.copy_(pack_scales(own.stored, grid).reshape(groups.shape));
    if (codes.zero_point.defined()) {
      codes.zero_point.copy_(own.zero_point.reshape(groups.shape));
    }
  }
  return {
      codes.bytes,
      codes.scale,
      codes.zero_point,
      codec.tensor_scale().defined() ? codec.tensor_scale().clone()
                                     : layout.tensor_scale,
      grid.rounding == Rounding::kInteger && !grid.stores_inverse(),
      x.scalar_type()};
}

/// A table of one-byte values may come as plain bytes.
void check_table(
    const at::Tensor& given,
    at::ScalarType type,
    bool is_static,
    const Groups& groups,
    const char* name) {
  if (!given.defined()) {
    if (!is_static) {
      fail("it is dynamic, so decode needs the '{}' that encode gave", name);
    }
    return;
  }
  if (given.scalar_type() != type &&
      (given.element_size() != 1 || c10::elementSize(type) != 1)) {
    fail(
        "'{}' must be {}, but is {}",
        name,
        c10::toString(type),
        c10::toString(given.scalar_type()));
  }
  groups.check(given, name);
}

at::Tensor decode_canonical(
    const Codec& codec, const Encoded& encoded, const Layout& axes) {
  const Grid& grid = codec.grid();
  CodeLayout layout{public_packing(codec), axes.head_axes()};
  if (const at::ScalarType type = encoded.codes.scalar_type();
      type != at::kByte && type != code_type(grid)) {
    fail(
        "the codes must be {} or Byte, but are {}",
        c10::toString(code_type(grid)),
        c10::toString(type));
  }
  at::DimVector sizes(encoded.codes.sizes());
  sizes.back() *= layout.packing.unit();
  at::Tensor values =
      axes.empty(sizes, encoded.codes.options().dtype(encoded.dtype));
  if (values.numel() == 0) {
    return values;
  }
  const auto near = [&](const at::Tensor& table) {
    return table.defined() ? beside(values, table) : table;
  };
  const Groups groups = Groups::of_scales(codec.cfg(), sizes);
  const bool is_static = !codec.scheme().has_dynamic_scales;
  Codes codes{encoded.codes, near(encoded.scale)};
  check_table(codes.scale, scale_type(grid), is_static, groups, "scale");
  if (codec.cfg().qscheme) {
    codes.zero_point = near(encoded.zero_point);
    check_table(
        codes.zero_point, code_type(grid), is_static, groups, "zero_point");
  }
  if (grid.has_two_levels()) {
    layout.tensor_scale = near(encoded.tensor_scale);
    check_table(
        layout.tensor_scale,
        at::kFloat,
        !codec.cfg().dynamic,
        Groups(sizes),
        "tensor_scale");
  }
  codec.decode(codes, layout, values);
  return values;
}

/// Applies `permute` to the tensors that have the rank of the codes.
template <typename Permute>
Encoded reordered(Encoded encoded, const Permute& permute) {
  const int64_t rank = encoded.codes.dim();
  for (at::Tensor* t : {&encoded.codes, &encoded.scale, &encoded.zero_point}) {
    if (t->defined() && t->dim() == rank) {
      *t = permute(*t);
    }
  }
  return encoded;
}

Layout layout_of_codes(
    const Quantizer& quantizer, std::string_view letters, const at::Tensor& x) {
  if (x.dim() == 0) {
    fail("codes need a tensor with at least one axis");
  }
  Layout layout(quantizer.site().layout(letters, x.dim()), x.sizes());
  if (!layout.only_permutes()) {
    fail("for codes, the layout \"{}\" needs exactly one t and one d", letters);
  }
  return layout;
}

} // namespace
} // namespace detail

Encoded encode(
    const TensorQuantizer& quantizer,
    const at::Tensor& x,
    std::string_view layout) {
  using namespace detail;
  const Quantizer& impl = Quantizer::of(quantizer)->in_scope();
  return at_place(impl.path(), [&] {
    const Codec& codec = impl.frozen_codec();
    if (!x.defined() || !x.is_floating_point() || x.numel() == 0) {
      fail("encode needs a float tensor that is not empty");
    }
    const Layout axes = layout_of_codes(impl, layout, x);
    return reordered(
        encode_canonical(
            codec.on(x.device()),
            axes.to_canonical(x.requires_grad() ? x.detach() : x),
            axes),
        [&](const at::Tensor& t) { return axes.to_caller(t); });
  });
}

at::Tensor decode(
    const TensorQuantizer& quantizer,
    const Encoded& encoded,
    std::string_view layout) {
  using namespace detail;
  const Quantizer& impl = Quantizer::of(quantizer)->in_scope();
  return at_place(impl.path(), [&] {
    const Codec& codec = impl.frozen_codec();
    if (!encoded.codes.defined() || encoded.codes.element_size() != 1 ||
        !at::isFloatingType(encoded.dtype)) {
      fail("decode needs codes of one byte each, and a float dtype");
    }
    const Layout axes = layout_of_codes(impl, layout, encoded.codes);
    const Encoded canonical = reordered(
        encoded, [&](const at::Tensor& t) { return axes.to_canonical(t); });
    return axes.to_caller(decode_canonical(codec, canonical, axes));
  });
}

} // namespace attnquant
