#include "scheme/footprint.h"

#include "base/error.h"
#include "scheme/exact_tokens.h"

#include <algorithm>

namespace attnquant::detail {
namespace {

constexpr int64_t kFloatBits = 32;

int64_t table_bits(const Config& cfg, at::IntArrayRef sizes, int64_t heads) {
  const Scheme scheme(cfg);
  int64_t bits = c10::multiply_integers(Groups::of_scales(cfg, sizes).shape) *
                 (scheme.scale_bits + scheme.zero_point_bits);
  if (scheme.grid.has_two_levels()) {
    bits += kFloatBits;
  }
  if (cfg.bias) {
    bits +=
        kFloatBits * (cfg.balance ? 2 : 1) *
        c10::multiply_integers(Groups::of_bias(*cfg.bias, sizes, heads).shape);
  }
  return bits;
}

/// What `keep_bits` adds to the codes of all tokens: a row for each head, and a
/// position for each sequence.
int64_t kept_code_bits(
    const Config& cfg, at::IntArrayRef sizes, int64_t heads) {
  const int64_t tokens =
      std::min(token_count(sizes), cfg.keep_first + cfg.keep_last);
  const at::IntArrayRef planes = sizes.slice(0, sizes.size() - 2);
  return 8 * tokens *
         (c10::multiply_integers(planes) *
              exact_row_bytes(sizes.back(), Scheme(cfg).exact_bits) +
          c10::multiply_integers(planes.slice(0, planes.size() - heads)) *
              int64_t{sizeof(int64_t)});
}

} // namespace

Footprint footprint(
    const Setting& setting,
    at::IntArrayRef canonical_sizes,
    at::ScalarType dtype,
    int64_t head_axes,
    std::optional<int64_t> context) {
  const Config& cfg = setting.cfg;
  const Scheme scheme(cfg);
  at::DimVector sizes(canonical_sizes);
  if (context && sizes.size() >= 2) {
    // A batch would thin out the share of static tables.
    std::fill(sizes.begin(), sizes.end() + kTokenAxis - head_axes, 1);
    sizes.end()[kTokenAxis] = *context;
  }
  at::DimVector rounded_sizes = sizes;
  if (setting.enable && scheme.keeps_tokens && scheme.exact_bits == 0) {
    const int64_t rank = std::ssize(sizes);
    const int64_t past_first =
        std::max<int64_t>(token_count(sizes) - cfg.keep_first, 0);
    const int64_t past_window =
        std::max<int64_t>(past_first - cfg.keep_last, 0);
    rounded_sizes[rank + kTokenAxis] =
        std::max<int64_t>(past_window - (window_step(cfg, rank) - 1), 0);
  }
  const int64_t values = c10::multiply_integers(sizes);
  const int64_t rounded =
      setting.enable ? c10::multiply_integers(rounded_sizes) : 0;
  int64_t bits =
      (values - rounded) * 8 * static_cast<int64_t>(c10::elementSize(dtype));
  if (rounded > 0) {
    bits +=
        rounded * scheme.code_bits + table_bits(cfg, rounded_sizes, head_axes);
    bits += scheme.exact_bits > 0 ? kept_code_bits(cfg, sizes, head_axes) : 0;
  }
  return {static_cast<double>(values), static_cast<double>(bits)};
}

void check_context(std::optional<int64_t> context) {
  constexpr int64_t kMaxContext = int64_t{1} << 30;
  if (context && (*context < 1 || *context > kMaxContext)) {
    fail("`context` must be from 1 to {}, not {}", kMaxContext, *context);
  }
}

} // namespace attnquant::detail
