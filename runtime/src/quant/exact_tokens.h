// Which tokens `keep_first` and `keep_last` leave to be rounded.
#pragma once

#include <attnquant/config.h>

#include "libtorch.h"

namespace attnquant::detail {

inline constexpr int64_t kTokenAxis = -2;

struct TokenRange {
  int64_t first;
  int64_t count;

  at::Tensor of(const at::Tensor& x) const {
    return x.narrow(kTokenAxis, first, count);
  }
};

/// Fails for a tensor without a token axis.
int64_t token_count(at::IntArrayRef sizes);

/// The window of `keep_last` moves on by this many tokens at a time, since a
/// cache can round a block only once it has all of its tokens.
int64_t window_step(const Config& cfg, int64_t rank);

TokenRange rounded_tokens(const Config& cfg, at::IntArrayRef sizes);

/// A view of those tokens.
at::Tensor rounded_part(const at::Tensor& x, const Config& cfg);

} // namespace attnquant::detail
