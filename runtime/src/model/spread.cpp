#include "model/spread.h"

#include "backend/aten/arithmetic.h"
#include "base/format.h"
#include "scheme/groups.h"

#include <fmt/ranges.h>

namespace attnquant::detail {

void Spread::add(const at::Tensor& x, const at::Tensor& counts) {
  if (!is_watched_) {
    return;
  }
  const auto [low, high] =
      at::aminmax(counts.defined() ? x.masked_fill(~counts, 0) : x);
  const at::Tensor amax = high.maximum(-low).to(at::kFloat);
  // A call of nothing but zeros or padding has no range.
  const at::Tensor positive = amax.masked_fill(amax == 0, kInfinity);
  least_ = least_.defined() ? beside(x, least_).minimum(positive) : positive;
  greatest_ = greatest_.defined() ? beside(x, greatest_).maximum(amax) : amax;
}

std::optional<Spread::Extremes> Spread::if_wide() const {
  // The quietest call then loses three bits.
  constexpr float kWideRatio = 8;
  if (!least_.defined()) {
    return std::nullopt;
  }
  const Extremes found(least_.item<float>(), greatest_.item<float>());
  return found.second >= kWideRatio * found.first ? std::optional(found)
                                                  : std::nullopt;
}

std::string describe_spreads(
    const std::vector<std::pair<std::string, Spread::Extremes>>& named) {
  std::vector<std::string> parts;
  parts.reserve(named.size());
  for (const auto& [name, extremes] : named) {
    parts.push_back(formatted(
        "{} (from {:.3g} to {:.3g})", name, extremes.first, extremes.second));
  }
  return formatted(
      "calls whose ranges differ widely share one static range in {}. If they "
      "serve different layers, give each layer an attnquant::Scope",
      fmt::join(parts, ", "));
}

} // namespace attnquant::detail
