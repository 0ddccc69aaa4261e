#include "quant/exact_rows.h"

#include "quant/fake_quant.h"

namespace attnquant::detail {
namespace {

Codes parts_of(const at::Tensor& rows, int64_t channels) {
  // Tracking these views would double the time of a decoding step's append.
  const at::AutoDispatchBelowADInplaceOrView untracked;
  const auto columns = [](const at::Tensor& t, int64_t first, int64_t count) {
    at::DimVector sizes(t.sizes());
    sizes.back() = count;
    return t.as_strided(sizes, t.strides(), t.storage_offset() + first);
  };
  return {
      columns(rows, kExactScaleBytes, channels),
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
  at::Tensor rows = empty_rows(x, exact_row_bytes(x.size(-1)), at::kByte);
  // The scale of a row with NaN is NaN, so it needs no mark.
  CodeLayout layout{{}, head_axes};
  own->encode(x, layout, parts_of(rows, x.size(-1)));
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
  own->decode(parts_of(rows, channels), {{}, head_axes}, values);
  return values;
}

} // namespace attnquant::detail
