#include "model/soundness.h"

#include "base/error.h"
#include "scheme/groups.h"

#include <algorithm>

namespace attnquant::detail {
namespace {

/// That of [batch, head, token, channel], unless `cfg` names further axes.
int64_t likely_rank(const Config& cfg) {
  int64_t rank = 4;
  const auto include = [&](int64_t axis) {
    rank = std::max(rank, axis < 0 ? -axis : axis + 1);
  };
  std::ranges::for_each(cfg.axis, include);
  if (cfg.bias) {
    std::ranges::for_each(cfg.bias->axes, include);
  }
  if (cfg.blocks) {
    for (const auto& entry : cfg.blocks->sizes) {
      include(entry.first);
    }
  }
  return rank;
}

/// A single token would then pass almost exactly.
bool has_channel_statistic_across_tokens(const Config& cfg) {
  const int64_t rank = likely_rank(cfg);
  const Reach scales = Reach::of_scales(cfg, rank);
  return (Scheme(cfg).has_dynamic_scales && scales.tokens != 1 &&
          (cfg.blocks || scales.separates_channels)) ||
         (cfg.bias && cfg.bias->dynamic &&
          Reach::of_bias(*cfg.bias, rank, 1).tokens != 1);
}

} // namespace

void check_exact_tokens(
    const std::vector<Member>& members,
    const std::vector<State>& states,
    bool (*can_pack)()) {
  for (size_t i = 0; i < members.size(); ++i) {
    const Setting& setting = states[i].setting;
    const bool packs = setting.enable && members[i].is_packed() && can_pack();
    if (!setting.enable || !states[i].scheme().keeps_tokens) {
      continue;
    }
    const std::string place =
        setting.rule.empty()
            ? states[i].name
            : formatted("{}, set by {}", states[i].name, setting.rule);
    if (members[i].is_at_cache() && !packs) {
      fail(
          "{}: keep_first and keep_last need each token's position, which is "
          "unknown under --kv-at=cache. Revert and rewrite with "
          "--kv-at=product, or leave them out (docs/recipes.md spells out "
          "int4_kv)",
          place);
    }
    if (!members[i].quantizer->site().has_tokens()) {
      fail("{}: it has no tokens for keep_first or keep_last", place);
    }
  }
}

void warn_of_statistics_across_new_tokens(
    const std::vector<Member>& members, const std::vector<State>& states) {
  for (size_t i = 0; i < members.size(); ++i) {
    if (members[i].is_at_cache() && states[i].setting.enable &&
        has_channel_statistic_across_tokens(states[i].setting.cfg)) {
      warn(formatted(
          "{} stands at the cache, so its dynamic scale or bias for each "
          "channel covers only the new tokens, and a single decoded token "
          "passes almost exactly. Make it static, or use --kv-at=product",
          states[i].name));
      return;
    }
  }
}

} // namespace attnquant::detail
