// What a cache holds for the tokens of `keep_first` and `keep_last`: their
// floats, or with `keep_bits` a row of bytes for each.
#pragma once

#include "quant/codec.h"

namespace attnquant::detail {

/// For each token of `x`, which is [..., token, channel].
at::Tensor to_exact_rows(
    const Codec& codec, const at::Tensor& x, int64_t head_axes);

/// The values of such rows. It may return `rows` itself.
at::Tensor from_exact_rows(
    const Codec& codec,
    const at::Tensor& rows,
    int64_t head_axes,
    int64_t channels,
    at::ScalarType dtype);

} // namespace attnquant::detail
