// Any text gives a recipe or a c10::Error, and a state file can hold each
// configuration that it gives. A recipe that was written reads back.
#include <attnquant/recipe.h>

#include "recipe/config_io.h"
#include "recipe/resolve.h"

#include <c10/util/Exception.h>

#include <cstdlib>

namespace {

using namespace attnquant;

struct IgnoreWarnings : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

void check_round_trip(const Config& cfg) {
  const std::string json = detail::to_json(cfg);
  const Config again =
      detail::read_config(detail::parse_json(json, "", 1 << 20));
  if (detail::to_json(again) != json) {
    std::abort();
  }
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
  if (recipe.callbacks().empty() &&
      Recipe::parse(recipe.to_yaml()).to_yaml() != recipe.to_yaml()) {
    std::abort();
  }
  return 0;
}
