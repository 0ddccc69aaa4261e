// Which tokens `keep_first` and `keep_last` leave to be rounded. Every
// `is_real` is a boolean mask that broadcasts against [..., token, 1].
#pragma once

#include "scheme/groups.h"

namespace attnquant::detail {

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

/// Where there is no padding.
TokenRange rounded_tokens(const Config& cfg, at::IntArrayRef sizes);

/// Numbers each sequence's real tokens from 1.
at::Tensor real_ordinals(const at::Tensor& is_real);

/// An order of the tokens, for `take_along_dim`, that puts the padding just
/// after the first exact ones. `rounded_tokens` then holds again.
at::Tensor order_around_padding(const Config& cfg, const at::Tensor& is_real);

} // namespace attnquant::detail
