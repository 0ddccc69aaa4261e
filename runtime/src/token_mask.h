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

} // namespace attnquant::detail
