// One call of a quantizer on [..., token, channel]: rotate, subtract the bias,
// round, and undo. Exact tokens take no part in any scale or bias.
#pragma once

#include "quant/groups.h"
#include "quant/parameters.h"

namespace attnquant::detail {

at::Tensor fake_quantize(
    const at::Tensor& x,
    int64_t head_axes,
    const Config& cfg,
    const Parameters& parameters);

/// What `fake_quantize` would put on the grid, and with which scales.
struct RoundingInput {
  /// The rounded tokens, rotated and less any bias. May be empty.
  at::Tensor value;
  Scales scales;
};

RoundingInput rounding_input(
    const at::Tensor& whole,
    int64_t head_axes,
    const Config& cfg,
    const Parameters& parameters);

/// The scales that `x` gets, once it is rotated and less any bias.
Scales scales_for(
    const at::Tensor& x, const Config& cfg, const Parameters& parameters);

/// The dtype of the values between the steps. A rotation spreads an offset over
/// all channels, and 16 bits would then lose what varies before the bias is
/// subtracted.
at::ScalarType working_type(const Config& cfg, at::ScalarType input);

at::Tensor rotate(const at::Tensor& x, const Rotation& rotation);

/// An unsigned format without a zero point has no value below zero.
void check_sign(const at::Tensor& x, const Config& cfg);

} // namespace attnquant::detail
