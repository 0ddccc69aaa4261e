#pragma once

#include "libtorch.h"

#include <string>

namespace attnquant::detail {

struct RealTokens {
  /// Broadcasts against the input. Undefined if every token is real.
  at::Tensor mask;
  bool none = false;
};

/// What this thread's TokenMasks say about an input [..., token, channel] of
/// the quantizer `name`.
RealTokens real_tokens(const std::string& name, const at::Tensor& x);

/// This thread's latest mask for all quantizers, as [batch, token]. Undefined
/// if there is none.
at::Tensor model_wide_mask();

bool mask_fits(const at::Tensor& is_real, const at::Tensor& x);
/// Makes a mask that fits `x` broadcast against it.
at::Tensor spread_mask(const at::Tensor& is_real, const at::Tensor& x);

} // namespace attnquant::detail
