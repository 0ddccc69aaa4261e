#include <attnquant/recipe.h>

#include "base/error.h"
#include "io/document.h"

namespace attnquant {
namespace {

struct Preset {
  std::string_view name;
  std::vector<Rule> rules;
};

Rule on(const char* pattern, Config cfg) {
  return {.quantizer_name = pattern, .cfg = std::move(cfg)};
}

Rule on_kv(Config cfg) {
  return on("*[kv]_bmm_quantizer", std::move(cfg));
}

Config affine(Config cfg) {
  cfg.bias = Bias{};
  return cfg;
}

Config cast(Config cfg) {
  cfg.use_constant_amax = true;
  return cfg;
}

Config rotated(Config cfg) {
  cfg.rotate = Rotation{};
  return cfg;
}

/// After ExecuTorch's Qualcomm back end, which treats a product's second
/// operand as a weight. `weight` brings only its range.
std::vector<Rule> integer_back_end(int64_t activation_bits, Config weight) {
  const double eps = 1e-4 / ((1 << activation_bits) - 1);
  const Config activation{
      .num_bits = activation_bits,
      .is_unsigned = true,
      .calibrator = {.method = Calibrator::Method::kMovingAverage},
      .qscheme = QScheme{.eps = eps}};
  weight.calibrator.method = Calibrator::Method::kMinMax;
  weight.qscheme = QScheme{.symmetric = true, .eps = eps};
  std::vector<Rule> rules{
      on("*_bmm_quantizer", activation),
      on_kv(weight),
      on("*scores_quantizer", activation),
      on("*context_quantizer", activation),
      on("*.input_quantizer", activation),
      on("*.weight_quantizer", weight),
      on("*.bias_quantizer", {.num_bits = 32}),
      on("*.output_quantizer", activation)};
  for (Rule& rule : rules) {
    rule.optional = true;
  }
  return rules;
}

/// Keys need more help than values, so they get the mean and the longer
/// window. With heads of 64 channels, that takes under 4.5 bits from a context
/// of 1,024 tokens, even where exact tokens are float32.
std::vector<Rule> four_bits() {
  const Config values{
      .num_bits = 4,
      .blocks =
          Blocks{
              .sizes = {{-1, 64}},
              .dynamic = true,
              .scale_format = ScaleFormat::kFloat16,
              .signed_scale = true},
      .rotate = Rotation{.rotate_back = true},
      .keep_first = 1,
      .keep_last = 4};
  Config keys = affine(values);
  keys.keep_last = 10;
  return {on("*k_bmm_quantizer", keys), on("*v_bmm_quantizer", values)};
}

/// With three heads of 64 channels or more, the scales, tables and windows add
/// just under half a bit at a context of 1,024 tokens.
std::vector<Rule> few_bits(
    int64_t bits,
    int64_t keep_bits,
    int64_t latest_keys,
    int64_t latest_values) {
  const Config values{
      .format = Format::kGaussian,
      .num_bits = bits,
      .blocks = Blocks{{{-1, kWholeAxis}}, true, ScaleFormat::kFloat16},
      .bias = Bias{},
      .rotate = Rotation{.rotate_back = true},
      .keep_first = 1,
      .keep_last = latest_values,
      .keep_bits = keep_bits};
  Config keys = values;
  keys.keep_last = latest_keys;
  keys.balance = true;
  return {on("*k_bmm_quantizer", keys), on("*v_bmm_quantizer", values)};
}

std::vector<Preset> presets() {
  const Config int8;
  const Config int8_per_token{
      .blocks = Blocks{.sizes = {{-1, kWholeAxis}}}, .dynamic = true};
  const Config fp8{.format = Format::kE4M3};
  const Config nvfp4{
      .format = Format::kE2M1,
      .blocks = Blocks{{{-1, 16}}, true, ScaleFormat::kE4M3}};
  const Config mxfp4{
      .format = Format::kE2M1,
      .blocks = Blocks{{{-1, 32}}, true, ScaleFormat::kE8M0}};
  const Rule rotate_q{
      .quantizer_name = "*q_bmm_quantizer",
      .cfg = rotated({}),
      .enable = false};

  return {
      {"fp8_kv", {on_kv(fp8)}},
      {"fp8_affine_kv", {on_kv(affine(fp8))}},
      {"fp8_cast_kv", {on_kv(cast(fp8))}},
      {"fp8_qkv", {on("*[qkv]_bmm_quantizer", fp8)}},
      {"int8_kv", {on_kv(int8)}},
      {"int8_per_token_kv", {on_kv(int8_per_token)}},
      {"int4_kv", four_bits()},
      {"int3_kv", few_bits(3, 8, 31, 13)},
      // Beside two bits, a longer window is worth more than a finer one.
      {"int2_kv", few_bits(2, 6, 38, 20)},
      {"nvfp4_kv", {on_kv(nvfp4)}},
      {"nvfp4_affine_kv", {on_kv(affine(nvfp4))}},
      {"nvfp4_cast_kv", {on_kv(cast(nvfp4))}},
      {"nvfp4_rotate_kv",
       {rotate_q,
        on("*k_bmm_quantizer", rotated(nvfp4)),
        on("*v_bmm_quantizer", nvfp4)}},
      {"mxfp4_kv", {on_kv(mxfp4)}},
      {"16a8w", integer_back_end(16, {.is_unsigned = true})},
      {"8a8w", integer_back_end(8, {.narrow_range = true})},
  };
}

} // namespace

Recipe Recipe::preset(std::string_view name) {
  std::vector<std::string_view> names;
  for (Preset& preset : presets()) {
    if (preset.name == name) {
      Recipe recipe;
      for (Rule& rule : preset.rules) {
        rule.origin = name;
        recipe.add(std::move(rule));
      }
      return recipe;
    }
    names.push_back(preset.name);
  }
  detail::fail("unknown preset '{}'; {}", name, detail::suggest(name, names));
}

std::vector<std::string> Recipe::preset_names() {
  std::vector<std::string> names;
  for (const Preset& preset : presets()) {
    names.emplace_back(preset.name);
  }
  return names;
}

} // namespace attnquant
