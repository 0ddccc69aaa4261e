#include "soundness.h"

#include "error.h"
#include "quant/exact_tokens.h"
#include "recipe/config_traits.h"

#include <algorithm>

namespace attnquant::detail {
namespace {

bool has_statistic_across_tokens(const Config& cfg) {
  const auto has = [](const std::vector<int64_t>& axes, int64_t axis) {
    return std::ranges::find(axes, axis) != axes.end();
  };
  const bool scales_by_channel = cfg.blocks
                                     ? cfg.blocks->sizes.contains(kTokenAxis)
                                     : has(cfg.axis, -1) || has(cfg.axis, 3);
  return (has_dynamic_scales(cfg) && scales_by_channel) ||
         (cfg.bias && cfg.bias->dynamic && has(cfg.bias->axes, kTokenAxis));
}

} // namespace

void check_exact_tokens(
    const std::vector<Member>& members, const std::vector<State>& states) {
  for (size_t i = 0; i < members.size(); ++i) {
    const Setting& setting = states[i].setting;
    if (!setting.enable || !keeps_tokens(setting.cfg)) {
      continue;
    }
    const std::string place =
        setting.rule.empty()
            ? states[i].name
            : fmt::format("{}, set by {}", states[i].name, setting.rule);
    if (members[i].is_at_cache()) {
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
        has_statistic_across_tokens(states[i].setting.cfg)) {
      warn(
          fmt::format(
              "{} stands at the cache, so its dynamic scale or bias for each "
              "channel covers only the new tokens, and a single decoded token "
              "passes almost exactly. Make it static, or use --kv-at=product",
              states[i].name));
      return;
    }
  }
}

} // namespace attnquant::detail
