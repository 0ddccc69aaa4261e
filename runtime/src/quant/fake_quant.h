// A codec's round trip as a model sees it, with exact tokens and gradients.
#pragma once

#include "quant/codec.h"

namespace attnquant::detail {

/// Exact tokens take no part in any scale or bias. `is_real` is undefined if
/// there is no padding.
at::Tensor fake_quantize(
    const at::Tensor& x,
    int64_t head_axes,
    const Codec& codec,
    const at::Tensor& is_real);

at::Tensor round_all_tokens(
    const at::Tensor& x,
    int64_t head_axes,
    const Codec& codec,
    const at::Tensor& offered = {});

at::Tensor rotate(const at::Tensor& x, const Rotation& rotation);

/// What a quantizer gives for tokens that it does not round.
at::Tensor unrounded(const at::Tensor& x, const Config& cfg);

inline bool needs_gradient(const at::Tensor& x) {
  return x.requires_grad() && at::GradMode::is_enabled();
}

} // namespace attnquant::detail
