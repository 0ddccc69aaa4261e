// Any text gives a recipe or a c10::Error, and a state file can hold each
// configuration that it gives. What is written reads back equal.
#include <attnquant/recipe.h>

#include "recipe/config_io.h"
#include "recipe/resolve.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <span>
#include <tuple>

namespace {

using namespace attnquant;

struct IgnoreWarnings : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

void require(bool condition) {
  if (!condition) {
    std::abort();
  }
}

/// A file can name an axis of the bias twice, as 1 and +1. It is written once.
std::optional<Config> without_repeats(std::optional<Config> cfg) {
  if (cfg && cfg->bias) {
    std::set<int64_t> seen;
    std::erase_if(cfg->bias->axes, [&](int64_t axis) {
      return !seen.insert(axis).second;
    });
  }
  return cfg;
}

/// Bytes that are no UTF-8 are written as U+FFFD.
std::string written(const std::optional<std::string>& text) {
  return detail::Json(text).dump();
}

/// All but its origin.
auto meaning(const Rule& rule) {
  return std::tuple(
      written(rule.quantizer_name),
      written(rule.regex),
      rule.op,
      written(rule.parent_class),
      without_repeats(rule.cfg),
      rule.enable,
      rule.priority,
      written(rule.note),
      rule.preset,
      written(rule.shared_scale),
      rule.optional);
}

void check_round_trip(const Config& cfg) {
  const std::string json = detail::to_json(cfg).dump();
  require(
      detail::read_config(detail::parse_json(json, "", 1 << 20)) ==
      without_repeats(cfg));
}

void check_round_trip(const Recipe& recipe) {
  const Recipe again = Recipe::parse(recipe.to_yaml());
  require(again.to_yaml() == recipe.to_yaml());
  std::span rules(again.rules());
  // The default is written as the first rule.
  if (recipe.default_config()) {
    require(rules.front().cfg == without_repeats(recipe.default_config()));
    rules = rules.subspan(1);
  }
  require(std::ranges::equal(rules, recipe.rules(), {}, meaning, meaning));
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  IgnoreWarnings handler;
  const c10::WarningUtils::WarningHandlerGuard guard(&handler);
  std::vector<Setting> settings;
  Recipe recipe;
  try {
    recipe = Recipe::parse({reinterpret_cast<const char*>(data), size});
    settings = detail::resolve(
        recipe,
        {{"h.0.attn.k_bmm_quantizer",
          Op::kAttention,
          {"gpt::AttnImpl<float>"}}});
  } catch (const c10::Error&) {
    return 0;
  }
  check_round_trip(settings[0].cfg);
  for (const Rule& rule : recipe.rules()) {
    if (rule.cfg) {
      check_round_trip(*rule.cfg);
    }
  }
  if (recipe.callbacks().empty()) {
    check_round_trip(recipe);
  }
  return 0;
}
