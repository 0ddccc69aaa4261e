#include "quant/exact_rows.h"

#include "quant/fake_quant.h"

namespace attnquant::detail {
namespace {

Codes parts_of(const at::Tensor& rows, int64_t channels, Packing packing) {
  // Tracking these views would double the time of a decoding step's append.
  const at::AutoDispatchBelowADInplaceOrView untracked;
  const auto columns = [](const at::Tensor& t, int64_t first, int64_t count) {
    at::DimVector sizes(t.sizes());
    sizes.back() = count;
    return t.as_strided(sizes, t.strides(), t.storage_offset() + first);
  };
  return {
      columns(rows, kExactScaleBytes, packing.row_bytes(channels)),
      columns(rows.view(at::kFloat), 0, 1)};
}

at::Tensor empty_rows(
    const at::Tensor& like, int64_t width, at::ScalarType type) {
  at::DimVector sizes(like.sizes());
  sizes.back() = width;
  return at::empty(sizes, like.options().dtype(type));
}

} // namespace

at::Tensor to_exact_rows(
    const Codec& codec, const at::Tensor& x, int64_t head_axes) {
  const Codec* own = codec.for_exact_tokens();
  if (!own) {
    return unrounded(x, codec.cfg());
  }
  const int64_t channels = x.size(-1);
  CodeLayout layout{{codec.scheme().exact_bits}, head_axes};
  at::Tensor rows =
      empty_rows(x, exact_row_bytes(channels, layout.packing.bits), at::kByte);
  // The scale of a row with NaN is NaN, so it needs no mark.
  own->encode(x, layout, parts_of(rows, channels, layout.packing));
  return rows;
}

at::Tensor from_exact_rows(
    const Codec& codec,
    const at::Tensor& rows,
    int64_t head_axes,
    int64_t channels,
    at::ScalarType dtype) {
  const Codec* own = codec.for_exact_tokens();
  if (!own) {
    return rows;
  }
  at::Tensor values = empty_rows(rows, channels, dtype);
  const CodeLayout layout{{codec.scheme().exact_bits}, head_axes};
  own->decode(parts_of(rows, channels, layout.packing), layout, values);
  return values;
}

} // namespace attnquant::detail
