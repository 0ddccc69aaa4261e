#include "model/token_mask.h"

#include <attnquant/calibrate.h>

#include "backend/aten/arithmetic.h"
#include "base/error.h"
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
  /// Only the CPU is asked, since another device would make the host wait.
  bool has_no_padding;
};

thread_local std::vector<ActiveMask> active_masks;

at::Tensor fit(ActiveMask& active, const at::Tensor& x, const MaskUse& use) {
  if (!active.has_no_padding) {
    active.is_real = beside(x, active.is_real);
  }
  at::Tensor is_real = active.is_real;
  for (const int64_t earlier : use.earlier) {
    if (earlier > 0 && active.is_real.size(1) == earlier + x.size(kTokenAxis)) {
      is_real = active.is_real.slice(1, earlier);
    }
  }
  if (use.may_cover_history && x.dim() >= 2) {
    is_real = is_real.slice(1, -x.size(kTokenAxis));
  }
  if (mask_fits(is_real, x)) {
    return active.has_no_padding ? at::Tensor() : spread_mask(is_real, x);
  }
  const std::string message = formatted(
      "a token mask of [{}] does not fit an input of [{}]. TokenMask's "
      "second argument limits a mask to some quantizers",
      fmt::join(active.is_real.sizes(), ", "),
      fmt::join(x.sizes(), ", "));
  if (use.misfit == MaskUse::kFail) {
    throw_error(message);
  }
  if (use.misfit == MaskUse::kWarn) {
    TORCH_WARN_ONCE(
        "attnquant: padding may use up exact tokens, since ", message);
  }
  return {};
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
  return beside(x, is_real)
      .unsqueeze(1)
      .expand({batch, batch_rows(x) / batch, tokens})
      .reshape(shape);
}

at::Tensor real_tokens(
    const std::string& name, const at::Tensor& x, const MaskUse& use) {
  for (auto it = active_masks.rbegin(); it != active_masks.rend(); ++it) {
    if (matches_wildcard(it->pattern, name)) {
      return fit(*it, x, use);
    }
  }
  return {};
}

at::Tensor real_values(
    const Site& site, const at::Tensor& x, const at::Tensor& is_real) {
  const bool is_square = site.role == Role::kScores && is_real.defined() &&
                         x.size(-1) == x.size(-2);
  return is_square ? is_real & is_real.mT() : is_real;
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
  if (mask.is_cpu() && mask.lt(0).any().item<bool>()) {
    detail::fail(
        "a token mask holds 1 for a real token and 0 for padding; this one "
        "has negative values, like an additive attention mask");
  }
  const at::Tensor is_real = mask.ne(0).reshape({-1, mask.size(-1)});
  detail::active_masks.push_back(
      {this,
       std::move(quantizer_name),
       is_real,
       is_real.is_cpu() && is_real.all().item<bool>()});
}

TokenMask::~TokenMask() {
  std::erase_if(detail::active_masks, [this](const auto& active) {
    return active.owner == this;
  });
}

} // namespace attnquant
