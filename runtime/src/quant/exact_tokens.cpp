#include "quant/exact_tokens.h"

#include "error.h"
#include "recipe/config_traits.h"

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
  int64_t step = 1;
  if (cfg.keep_last > 0 && cfg.blocks) {
    for (const auto& [axis, size] : cfg.blocks->sizes) {
      if (axis == kTokenAxis || axis == rank + kTokenAxis) {
        step = std::max<int64_t>(size, 1);
      }
    }
  }
  return step;
}

TokenRange rounded_tokens(const Config& cfg, at::IntArrayRef sizes) {
  const int64_t tokens = token_count(sizes);
  const int64_t first = std::min(cfg.keep_first, tokens);
  const int64_t count = std::max<int64_t>(tokens - first - cfg.keep_last, 0);
  return {first, count - count % window_step(cfg, std::ssize(sizes))};
}

at::Tensor rounded_part(const at::Tensor& x, const Config& cfg) {
  return keeps_tokens(cfg) ? rounded_tokens(cfg, x.sizes()).of(x) : x;
}

} // namespace attnquant::detail
