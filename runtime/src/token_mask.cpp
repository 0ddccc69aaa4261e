#include "token_mask.h"

#include <attnquant/calibrate.h>

#include "error.h"
#include "quant/reference.h"
#include "recipe/resolve.h"

#include <fmt/ranges.h>

#include <vector>

namespace attnquant {
namespace detail {
namespace {

struct ActiveMask {
  const TokenMask* owner;
  std::string pattern;
  /// [batch, token]
  at::Tensor is_real;
  int64_t real_count;
};

thread_local std::vector<ActiveMask> active_masks;

RealTokens fit(const ActiveMask& active, const at::Tensor& x) {
  const int64_t batch = active.is_real.size(0);
  const int64_t tokens = active.is_real.size(1);
  if (!mask_fits(active.is_real, x)) {
    fail(
        "a token mask of [{}, {}] does not fit an input of [{}]. TokenMask's "
        "second argument limits a mask to some quantizers",
        batch,
        tokens,
        fmt::join(x.sizes(), ", "));
  }
  if (active.real_count == 0 || active.real_count == batch * tokens) {
    return {{}, active.real_count == 0};
  }
  return {spread_mask(active.is_real, x)};
}

/// Heads may be folded into the first axis, as bmm needs them.
int64_t batch_rows(const at::Tensor& x) {
  return x.dim() > 2 ? x.size(0) : 1;
}

} // namespace

bool mask_fits(const at::Tensor& is_real, const at::Tensor& x) {
  return x.dim() >= 2 && x.size(-2) == is_real.size(1) &&
         batch_rows(x) % is_real.size(0) == 0;
}

at::Tensor spread_mask(const at::Tensor& is_real, const at::Tensor& x) {
  const int64_t batch = is_real.size(0);
  const int64_t tokens = is_real.size(1);
  at::DimVector shape(x.dim(), 1);
  shape.front() = batch_rows(x);
  shape[x.dim() - 2] = tokens;
  return reference::beside(x, is_real)
      .unsqueeze(1)
      .expand({batch, batch_rows(x) / batch, tokens})
      .reshape(shape);
}

RealTokens real_tokens(const std::string& name, const at::Tensor& x) {
  for (auto it = active_masks.rbegin(); it != active_masks.rend(); ++it) {
    if (matches_wildcard(it->pattern, name)) {
      RealTokens real = fit(*it, x);
      // Scores are wrapped before any mask, and their channels are the keys.
      if (real.mask.defined() && name.ends_with("scores_quantizer") &&
          x.size(-1) == x.size(-2)) {
        real.mask = real.mask.logical_and(real.mask.transpose(-2, -1));
      }
      return real;
    }
  }
  return {};
}

at::Tensor model_wide_mask() {
  for (auto it = active_masks.rbegin(); it != active_masks.rend(); ++it) {
    if (it->pattern == "*") {
      return it->is_real;
    }
  }
  return {};
}

} // namespace detail

TokenMask::TokenMask(const at::Tensor& mask, std::string quantizer_name) {
  if (!mask.defined() || mask.dim() < 1 || mask.dim() > 2 ||
      mask.numel() == 0) {
    detail::fail("a token mask must be [batch, token] or [token], not empty");
  }
  if (mask.lt(0).any().item<bool>()) {
    detail::fail(
        "a token mask holds 1 for a real token and 0 for padding; this one "
        "has negative values, like an additive attention mask");
  }
  const at::Tensor is_real = mask.ne(0).reshape({-1, mask.size(-1)});
  detail::active_masks.push_back(
      {this,
       std::move(quantizer_name),
       is_real,
       is_real.sum().item<int64_t>()});
}

TokenMask::~TokenMask() {
  std::erase_if(detail::active_masks, [this](const auto& active) {
    return active.owner == this;
  });
}

} // namespace attnquant
