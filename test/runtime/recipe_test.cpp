#include "support.h"

namespace attnquant::test {
namespace {

class Recipes : public Test {
 protected:
  /// Each quantizer's integer width, or '-' if it is off: a.q a.k a.v b.q ...
  std::string widths(Recipe recipe) {
    std::string result;
    recipe.adjust([&](const std::string&, Setting& setting) {
      result += setting.enable ? std::to_string(setting.cfg.num_bits) : "-";
    });
    model.calibrate(recipe, x);
    return result;
  }
  std::string widths(const std::string& text) {
    return widths(Recipe::parse(text));
  }

  Model model;
  const Tensor x = at::randn({2, 6, 32});
};

TEST_F(Recipes, TheHighestPriorityWinsAndThenTheLaterRule) {
  EXPECT_EQ(
      widths(R"(
quant_cfg:
  - {regex: '^a\.[qk]', cfg: {num_bits: 2}, priority: 1}
  - {op: attention, cfg: {num_bits: 8}}
  - {quantizer_name: '*[!q]_bmm_quantizer', cfg: {num_bits: 4}}
  - {quantizer_name: 'b.?_*', enable: false}
  - {quantizer_name: b.v_bmm_quantizer, enable: true}
  - {quantizer_name: '*', cfg: {num_bits: 3}, priority: -1}
)"),
      "224--4");
}

TEST_F(Recipes, CallsBuildTheSameRules) {
  Recipe recipe;
  recipe
      .add({.regex = "v_bmm", .cfg = Config{.num_bits = 4}, .note = "a\nnote"})
      .add({.quantizer_name = "b.q*", .enable = false, .priority = -5})
      .set_default({.num_bits = 6})
      .adjust([](const std::string& name, Setting& setting) {
        if (name == "a.k_bmm_quantizer") {
          setting.cfg.axis = {1};
          setting.cfg.num_bits = 5;
        }
      });
  EXPECT_EQ(widths(recipe), "654-64");
  EXPECT_TRUE(contains(
      summary(model),
      {"a.q_bmm_quantizer  int6    tensor       max",
       "a.k_bmm_quantizer  int5    axis 1       max",
       "default",
       "callback",
       "regex v_bmm (rule 1)  a note\n",
       "b.q_bmm_quantizer  off",
       "5 of 6 quantizers enabled"}));

  recipe.adjust([](const std::string&, Setting& s) { s.cfg.num_bits = 1; });
  EXPECT_ERROR(widths(recipe), "a.q_bmm_quantizer", "num_bits");
  EXPECT_ERROR(recipe.add({.quantizer_name = "*"}), "rule 3", "cfg or enable");
}

TEST_F(Recipes, ParentClassTakesShortNames) {
  for (const std::string name :
       {"Attention", "AttentionImpl", "attnquant::test::AttentionImpl"}) {
    EXPECT_EQ(
        widths("quant_cfg: [{parent_class: '" + name + "', enable: true}]"),
        "888888");
  }
  for (const std::string name : {"Model", "tention"}) {
    warnings_of([&] {
      EXPECT_ERROR(
          widths("quant_cfg: [{parent_class: " + name + ", enable: true}]"),
          "enables no quantizer");
    });
  }
}

TEST_F(Recipes, ModelOptsFormsLoadAsTheyAre) {
  const std::string warnings = warnings_of([&] {
    EXPECT_EQ(
        widths(R"({"algorithm": null, "quant_cfg": {
          "default": {"enable": false},
          "*weight_quantizer": {"num_bits": [4, 3], "axis": null},
          "*[kv]_bmm_quantizer": {"num_bits": 4, "enable": true},
          "nn.BatchNorm1d": {"*": {"enable": false}},
          "b.v*": {"enable": false}}})"),
        "-44-4-");
  });
  EXPECT_TRUE(
      contains(warnings, {"*weight_quantizer (recipe:3)", "matches no"}));
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);

  EXPECT_EQ(
      widths(R"(
metadata: {recipe_type: ptq}
quantize:
  algorithm: {method: max}
  quant_cfg:
    - {quantizer_name: '*', enable: false, cfg: {}}
    - quantizer_name: 'a.*'
      cfg: &base {num_bits: 5, fake_quant: true, effective_bits: 4.5, backend: null}
    - '*v_bmm_quantizer': {<<: *base, num_bits: 7}
    - {quantizer_name: '*', parent_class: nn.Linear, enable: false}
)"),
      "557--7");
  EXPECT_ERROR(
      widths("quant_cfg:\n  '*k*': {num_bits: 8}\n  default: {enable: false}"),
      "enables no quantizer",
      "(recipe:3)");
}

TEST_F(Recipes, EveryPresetRunsAtEveryRank) {
  ASSERT_EQ(Recipe::preset_names().size(), 16);
  for (const std::string& name : Recipe::preset_names()) {
    for (const auto& sizes : std::vector<std::vector<int64_t>>{
             {20, 80}, {2, 20, 80}, {2, 3, 20, 80}, {2, 2, 3, 20, 80}}) {
      const Tensor seen = at::randn(sizes);
      const TensorQuantizer& v = model.a->v_bmm_quantizer;
      quantize(*model.a, Recipe::preset(name), [&] {
        for (const auto& entry : named_quantizers(*model.a)) {
          entry.second(seen);
        }
      });
      // Another batch size and length.
      const Tensor later = seen.slice(0, 1).slice(-2, 0, 12);
      const float error = (v(later) - later).square().mean().item<float>();
      EXPECT_TRUE(error > 0 && error < 0.03) << name << " " << error;
    }
  }
  EXPECT_ERROR(Recipe::preset("fp8-kv"), "did you mean 'fp8_kv'?");
}

TEST_F(Recipes, PresetsAreModelOptsAndExecuTorchs) {
  const std::string nvfp4 =
      "{num_bits: [2, 1], block_sizes: {-1: 16, type: dynamic, scale_bits: [4, "
      "3]}";
  const std::string bias = ", bias: {-4: null, -2: null, type: static}}";
  const std::pair<const char*, std::string> presets[] = {
      {"fp8_kv", "{num_bits: [4, 3], axis: null}"},
      {"fp8_affine_kv", "{num_bits: [4, 3]" + bias},
      {"fp8_cast_kv", "{num_bits: [4, 3], use_constant_amax: true}"},
      {"nvfp4_kv", nvfp4 + "}"},
      {"nvfp4_affine_kv", nvfp4 + bias},
      {"nvfp4_cast_kv", nvfp4 + ", use_constant_amax: true}"}};
  for (const auto& [name, cfg] : presets) {
    EXPECT_TRUE(
        Recipe::preset(name).rules()[0].cfg ==
        recipe_for_all(cfg).rules()[0].cfg)
        << name;
  }
  model.calibrate(Recipe::preset("16a8w"), x);
  EXPECT_TRUE(contains(
      summary(model),
      {"a.q_bmm_quantizer  uint16 affine    tensor       moving_average",
       "a.k_bmm_quantizer  uint8 symmetric  tensor       min_max"}));
}

TEST_F(Recipes, FilesLoadAsPeopleSaveThem) {
  const std::string files[] = {
      "\xef\xbb\xbf# caf\xe9\r\nquant_cfg:\r\n- regex: k\r\n  cfg:\r\n"
      "    num_bits: E4M3\r\n    axis: 1",
      "---\nversion: 1\nquant_cfg:\n- regex: k\n  enable: True\n"
      "  cfg: {num_bits: e4m3, axis: [1]}\n...\n",
      "\xef\xbb\xbf{ // a comment\r\n\t\"quant_cfg\": [{\"regex\": \"k\",\r\n"
      "\t\"note\": \"\\ud83d\\ude00\", \"cfg\": {\"num_bits\": [4, 3], "
      "\"axis\": 1}}]}\r\n"};
  for (const std::string& text : files) {
    const Recipe recipe = Recipe::load(write("my recipe", text));
    ASSERT_EQ(recipe.rules().size(), 1);
    EXPECT_EQ(recipe.rules()[0].regex, "k");
    EXPECT_TRUE(
        recipe.rules()[0].cfg ==
        (Config{.format = Format::kE4M3, .axis = {1}}));
  }
}

TEST_F(Recipes, MistakesGiveTheLineAndTheFix) {
  const std::string rule = "quant_cfg:\n  - quantizer_name: '*'\n    ";
  const std::pair<std::string, std::string> mistakes[] = {
      {rule + "cfg: {num_bit: 8}", "did you mean 'num_bits'?"},
      {rule + "enabled: true", "did you mean 'enable'?"},
      {rule + "enable: maybe", "true or false"},
      {rule + "cfg: {num_bits: e4m4}", "did you mean 'e4m3'?"},
      {rule + "cfg: {num_bits: fp8}", "such as e4m3"},
      {rule + "cfg: {num_bits: 8.5}", "an integer"},
      {rule + "cfg: {num_bits: 17}", "from 2 to 16"},
      {rule + "cfg: {axis: 1, block_sizes: {-1: 4}}", "not both"},
      {rule + "cfg: {block_sizes: {-1: 0}}", "positive"},
      {rule + "cfg: {block_sizes: {-1: 4, typ: static}}", "'type'?"},
      {rule + "cfg: {constant_amax: -1}", "positive"},
      {rule + "cfg: {scale: 0.1}", "qscheme"},
      {rule + "cfg: {qscheme: affine, quant_min: 0, quant_max: 999}", "8 bits"},
      {rule + "cfg: {axis: 1, calibrator: entropy}", "per tensor"},
      {rule + "cfg: {fake_quant: false}", "not supported"},
      {rule + "cfg: {}", "empty"},
      {rule + "cfg: [{num_bits: 8}]", "only one"},
      {rule + "quantizer_name: x", "twice"},
      {"quant_cfg:\n\n  - quantizer_name: *k_bmm_quantizer", "in quotes"},
      {"quant_cfg:\n\n  - quantizer_name: *[kv]_bmm_quantizer", "in quotes"},
      {"quant_cfg:\n\n  - quantizer_name: *", "in quotes"},
      {"quant_cfg:\n\n  *k_bmm_quantizer: {num_bits: 8}", "in quotes"},
      {"quant_cfg:\n\n  - {regex: '*k', enable: true}", "use quantizer_name"},
      {"quant_cfg:\n\n  - {enable: true}", "needs quantizer_name"},
      {"quant_cfg: []\n\nalgorithm: awq_lite", "'calibrator'"},
      {"quant_cfg: []\n\nversion: 2", "must be 1"},
      {"quant_cfg: []\n---\n---\nquant_cfg: []", "after the end"},
      {"quant_cfg: []\n---\nstray", "after the end"},
      {"{\"quant_cfg\": [],\n\n\"algoritm\": 1\n}", "'algorithm'?"}};
  for (const auto& mistake : mistakes) {
    EXPECT_ERROR(
        Recipe::load(write("r.yaml", mistake.first)),
        "r.yaml:3: ",
        mistake.second);
  }
  EXPECT_ERROR(Recipe::parse(""), "quant_cfg");
  EXPECT_ERROR(Recipe::load(path("absent")), "absent", "No such file");
  EXPECT_ERROR(Recipe::load(path("")), "directory");
}

TEST_F(Recipes, SettingsThatDoNothingAreWarnedOf) {
  const auto warnings = [](const std::string& text) {
    return warnings_of([&] { Recipe::parse(text); });
  };
  const std::string rule = "quant_cfg: [{regex: k, cfg: ";
  EXPECT_TRUE(
      contains(warnings("{algorithm: mse, quant_cfg: []}"), {"mse_search"}));
  EXPECT_TRUE(contains(warnings(rule + "{enable: false}}]"), {"no effect"}));
  EXPECT_TRUE(contains(
      warnings(rule + "{rotate: {block_size: 4}}}]"), {"'enable: true'"}));
}

TEST_F(Recipes, InputPastALimitIsRefused) {
  EXPECT_ERROR(Recipe::parse(std::string((1 << 20) + 1, ' ')), "1 MiB");
  EXPECT_ERROR(Recipe::load(write("big", std::string(2 << 20, ' '))), "1 MiB");
  EXPECT_ERROR(Recipe::parse(std::string(100000, '[')), "deeper than 16");
  EXPECT_ERROR(
      Recipe::parse("a: " + std::string(100000, '[')), "deeper than 16");
  EXPECT_ERROR(Recipe::parse("a: &a [*a]"), "inside itself");

  std::string bomb = "a0: &a0 x\n";
  for (int i = 1; i < 12; ++i) {
    bomb += c10::str("a", i, ": &a", i, " [");
    for (int j = 0; j < 9; ++j) {
      bomb += c10::str("*a", i - 1, ", ");
    }
    bomb += "x]\n";
  }
  EXPECT_ERROR(Recipe::parse(bomb), "limit of 200000 values");
  EXPECT_ERROR(
      Recipe().add({.regex = std::string(600, '('), .enable = true}), "512");
}

} // namespace
} // namespace attnquant::test
