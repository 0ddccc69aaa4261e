#include "scheme/exact_tokens.h"

#include "base/error.h"

#include <algorithm>

namespace attnquant::detail {

int64_t token_count(at::IntArrayRef sizes) {
  if (sizes.size() < 2) {
    fail(
        "keep_first and keep_last need a token axis, but its input has rank {}",
        sizes.size());
  }
  return sizes[sizes.size() - 2];
}

int64_t window_step(const Config& cfg, int64_t rank) {
  return cfg.keep_last > 0
             ? std::max<int64_t>(Reach::of_scales(cfg, rank).tokens, 1)
             : 1;
}

TokenRange rounded_tokens(const Config& cfg, at::IntArrayRef sizes) {
  const int64_t tokens = token_count(sizes);
  const int64_t first = std::min(cfg.keep_first, tokens);
  const int64_t count = std::max<int64_t>(tokens - first - cfg.keep_last, 0);
  return {first, count - count % window_step(cfg, std::ssize(sizes))};
}

at::Tensor real_ordinals(const at::Tensor& is_real) {
  return is_real.cumsum(kTokenAxis);
}

at::Tensor order_around_padding(const Config& cfg, const at::Tensor& is_real) {
  const at::Tensor is_later = real_ordinals(is_real) > cfg.keep_first;
  return (is_later * 2)
      .masked_fill(~is_real, 1)
      .argsort(/*stable=*/true, kTokenAxis);
}

} // namespace attnquant::detail
