// Recipes that are composed from several files.
#include "support.h"

#include <sys/stat.h>

namespace attnquant::test {
namespace {

namespace fs = std::filesystem;

class Imports : public Test {
 protected:
  Imports() {
    put("tree/configs/numerics/narrow.yml", "num_bits: 4\nunsigned: true");
    put("tree/configs/numerics/signed.yaml", "\xEF\xBB\xBFunsigned: false\r\n");
    put("tree/configs/units/keys.yaml", R"(
imports: {narrow: configs/numerics/narrow, signed: configs/numerics/signed}
---
- quantizer_name: '*k_bmm_quantizer'
  cfg: {$import: [narrow, signed], axis: 1}
- quantizer_name: '*v_bmm_quantizer'
  cfg: {num_bits: 6, $import: narrow}
)");
    put("tree/model_type/last.yaml", "{quantizer_name: b.*, enable: false}");
  }

  fs::path put(const std::string& name, const std::string& text) const {
    fs::create_directories(path(name).parent_path());
    return write(name, text);
  }

  fs::path importing(const std::string& name, const std::string& target) const {
    return put(name, "imports:\n  x: " + target + "\nquant_cfg: [$import: x]");
  }
};

TEST_F(Imports, ListsAreSplicedAndMapsMergedWithOwnKeysLast) {
  const Recipe composed = Recipe::load(put("tree/general/with space/r.yaml", R"(
imports: {keys: configs/units/keys, last: huggingface/last}
metadata: {description: header}
---
quantize:
  algorithm: {method: max, layerwise: {enable: false}}
  quant_cfg:
    - $import: keys
    - $import: last
    - {$import: last, quantizer_name: a.q*}
)"));
  EXPECT_EQ(
      composed.to_yaml(),
      Recipe::parse(R"(
quant_cfg:
  - {quantizer_name: '*k_bmm_quantizer', cfg: {num_bits: 4, axis: 1}}
  - {quantizer_name: '*v_bmm_quantizer', cfg: {num_bits: 6, unsigned: true}}
  - {quantizer_name: b.*, enable: false}
  - {quantizer_name: a.q*, enable: false}
)")
          .to_yaml());
  EXPECT_TRUE(contains(composed.rules()[1].origin, {"units/keys.yaml:6"}));
}

TEST_F(Imports, TheyComeFromTheOwnTreeOrANamedFolderOnly) {
  const fs::path own = importing("own/r.yaml", "configs/units/keys");
  EXPECT_ERROR(Recipe::load(own), "r.yaml:2: ", "no file 'configs/units/keys'");
  EXPECT_EQ(Recipe::load(own, path("tree")).rules().size(), 2);
  EXPECT_ERROR(Recipe::load(own, path("absent")), "absent is no folder");
  put("own/rule.yaml", "{regex: k, enable: true}");
  EXPECT_EQ(
      Recipe::load(importing("own/s.yaml", "rule"), path("tree"))
          .rules()
          .size(),
      1);

  put("tree2/rule.yaml", "{regex: k, enable: true}");
  fs::create_symlink(path("own/rule.yaml"), path("tree/link.yaml"));
  ASSERT_EQ(mkfifo(path("tree/pipe").c_str(), 0600), 0);
  for (const std::string& outside :
       {std::string("../own/rule"),
        std::string("../tree2/rule"),
        std::string("link"),
        std::string("pipe"),
        path("own/rule.yaml").string()}) {
    EXPECT_ERROR(Recipe::load(importing("tree/r.yaml", outside)), "no file");
  }
  EXPECT_ERROR(Recipe::parse(read(own)), "recipe:2: ", "Recipe::load");
}

TEST_F(Imports, MistakesNameTheirPlace) {
  EXPECT_ERROR(
      Recipe::parse("quant_cfg:\n  - $import: kv"),
      "recipe:2: ",
      "'kv' is not among");
  EXPECT_ERROR(
      Recipe::load(
          put("tree/r.yaml", "imports: {x: configs/units/keys}\n$import: x")),
      "r.yaml:2: ",
      "no map");
  put("tree/bad.yaml", "regex: k\ncfg: {num_bit: 4}");
  EXPECT_ERROR(
      Recipe::load(importing("tree/r.yaml", "bad")),
      "bad.yaml:2: ",
      "'num_bits'?");
}

TEST_F(Imports, CyclesAndSizeAreRefused) {
  importing("tree/a.yaml", "b");
  EXPECT_ERROR(
      Recipe::load(importing("tree/b.yaml", "./a.yaml")),
      "a.yaml:2: ",
      "b.yaml imports itself");

  put("tree/0.yaml", "- {regex: k, enable: true}");
  for (int i = 1; i <= 20; ++i) {
    put(c10::str("tree/", i, ".yaml"),
        c10::str(
            "imports: {x: ",
            i - 1,
            "}\n---\n[$import: x, $import: x, $import: x]"));
  }
  EXPECT_EQ(Recipe::load(importing("tree/r.yaml", "2")).rules().size(), 9);
  EXPECT_ERROR(Recipe::load(importing("tree/r.yaml", "14")), "200000 values");
  EXPECT_ERROR(Recipe::load(importing("tree/r.yaml", "20")), "deeper than 16");

  const std::string half = "#" + std::string(600'000, ' ') + "\n";
  put("tree/big.yaml", half + "[]");
  EXPECT_ERROR(
      Recipe::load(put("tree/r.yaml", half + "imports: {x: big}")),
      "big.yaml",
      "1 MiB");
}

TEST_F(Imports, DefaultsLoadAndALackingAlgorithmIsNamed) {
  const auto parse = [](const std::string& algorithm) {
    Recipe::parse("quant_cfg: []\nalgorithm: " + algorithm);
  };
  EXPECT_EQ(
      warnings_of([&] { parse("{method: max, layerwise: {enable: true}}"); }),
      "");
  EXPECT_TRUE(contains(
      warnings_of([&] { parse("{method: mse, fp8_scale_sweep: false}"); }),
      {"mse_search"}));
  EXPECT_ERROR(
      parse("{method: mse, fp8_scale_sweep: true}"),
      "lacks the algorithm 'mse with fp8_scale_sweep'");
  EXPECT_ERROR(
      parse("[max, {method: gptq}]"), "recipe:2: ", "algorithm 'gptq'");
  EXPECT_ERROR(Recipe::parse("auto_quantize: {}"), "algorithm 'auto_quantize'");
  EXPECT_ERROR(
      recipe_for_all("{num_bits: q8_0, backend: ggml}"), "backend 'ggml'");
  EXPECT_ERROR(
      recipe_for_all("{block_sizes: {four_over_six: true}}"),
      "algorithm 'four_over_six'");
}

} // namespace
} // namespace attnquant::test
