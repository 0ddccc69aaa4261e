// Projects that gain or lose quantizers between two releases of the tool.
#include "support.h"

namespace attnquant::test {
namespace {

using Names = std::vector<std::string>;

/// Each `kClass` is a class of its own, with the members that one release of
/// the tool gave it.
template <int kClass>
struct Rewritten : torch::nn::Module {
  explicit Rewritten(const Names& names) {
    for (const std::string& name : names) {
      quantizers.emplace(name, TensorQuantizer(*this, name));
    }
  }
  Tensor pass(const std::string& name, const Tensor& x) const {
    const auto found = quantizers.find(name);
    return found == quantizers.end() ? x : found->second(x);
  }
  Tensor scores(const Tensor& x) const {
    return pass("q_bmm_quantizer", x).matmul(pass("k_bmm_quantizer", x).mT());
  }

  std::map<std::string, TensorQuantizer> quantizers;
};

Names site(const std::string& prefix = "") {
  return {
      prefix + "q_bmm_quantizer",
      prefix + "k_bmm_quantizer",
      prefix + "v_bmm_quantizer"};
}

Names operator+(Names first, const Names& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Layers "0", "1" and so on, each with an "attn" and a "gate".
struct Project : torch::nn::Module {
  Project(const Names& of_attention, const Names& of_gate, int layers = 2) {
    for (int i = 0; i < layers; ++i) {
      const auto layer = register_module(
          std::to_string(i), std::make_shared<torch::nn::Module>());
      attention = layer->register_module(
          "attn", std::make_shared<Rewritten<0>>(of_attention));
      gate = layer->register_module(
          "gate", std::make_shared<Rewritten<1>>(of_gate));
    }
  }

  /// Those of the last layer.
  std::shared_ptr<Rewritten<0>> attention;
  std::shared_ptr<Rewritten<1>> gate;
};

size_t count_warnings(const std::string& text) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find("attnquant: ", at)) != text.npos; ++at) {
    ++count;
  }
  return count;
}

class Drift : public Test {
 protected:
  /// Reaches the quantizers whose names hold `part`.
  void calibrate(ModelRef model, const std::string& part = "") const {
    quantize(model, recipe, [&] {
      for (const auto& [name, quantizer] : named_quantizers(model)) {
        if (name.find(part) != std::string::npos) {
          quantizer(x);
        }
      }
    });
  }
  void save(ModelRef model) const {
    calibrate(model);
    save_state(model, file);
  }
  std::string load(ModelRef model) const {
    return warnings_of([&] { load_state(model, file); });
  }

  Recipe recipe = Recipe::preset("fp8_qkv");
  Tensor x = at::randn({1, 2, 5, 16});
  const std::filesystem::path file = path("state");
};

TEST_F(Drift, AGainedQuantizerStaysOff) {
  const Project old({"q_bmm_quantizer", "v_bmm_quantizer"}, {});
  save(old);
  const Project now(site() + site("site2_"), site());
  calibrate(now);

  const std::string warnings = load(now);
  EXPECT_EQ(count_warnings(warnings), 1);
  EXPECT_TRUE(contains(
      warnings,
      {"stay off", "0.attn.k_bmm", "1.attn.site2_v", "1.gate.q_bmm"}));
  EXPECT_TRUE(contains(summary(now), {"4 of 18", "not in the state file"}));
  EXPECT_BITS(now.attention->scores(x), old.attention->scores(x));
  EXPECT_BITS(now.gate->scores(x), old.gate->scores(x));

  save_state(now, file);
  EXPECT_EQ(load(now), "");
}

TEST_F(Drift, ALostQuantizerIsSkipped) {
  const Project old(site() + site("site2_"), site());
  const LayerQuantizers layer(*old.gate, "up", Layer::kLinear);
  save(old);
  const Project now(site(), {});

  const std::string warnings = load(now);
  EXPECT_EQ(count_warnings(warnings), 1);
  EXPECT_TRUE(contains(
      warnings, {"skipped", "0.attn.site2_k", "1.gate.v_bmm", "gate.up.bias"}));
  EXPECT_BITS(now.attention->scores(x), old.attention->scores(x));
}

TEST_F(Drift, AnotherModelsFileIsRefusedAndChangesNothing) {
  save(Project(site() + Names{"own_quantizer"}, site()));
  const Names same = site() + Names{"own_quantizer"};
  const std::pair<Project, std::string> others[] = {
      {{same, site(), 3}, "missing: 2.attn.k_bmm"},
      {{same, {}, 1}, "1.attn.k_bmm"},
      {{site(), site()}, "extra: 0.attn.own_quantizer"},
      {{same, site() + Names{"own_quantizer"}}, "missing: 0.gate.own"},
      {{site("cross_"), {}}, "missing: 0.attn.cross_k"}};
  x *= 2;
  for (const auto& other : others) {
    calibrate(other.first);
    const std::string before = summary(other.first);
    EXPECT_ERROR(load(other.first), "not the model's", other.second);
    EXPECT_EQ(summary(other.first), before);
  }
}

TEST_F(Drift, ACollectorCountsInstances) {
  const auto collect = [](const Names& gate, int layers, const auto& action) {
    Collector collector;
    const Project project(site(), gate, layers);
    collector.close();
    action(collector);
  };
  const auto refuses = [&](ModelRef model) {
    EXPECT_ERROR(load(model), "not the model's");
  };
  collect(site(), 2, [&](ModelRef model) { save(model); });
  collect(site(), 1, refuses);
  collect(site(), 3, refuses);
  collect(site("site2_"), 2, [&](ModelRef model) {
    EXPECT_TRUE(contains(load(model), {"stay off", "skipped"}));
    EXPECT_TRUE(contains(summary(model), {"6 of 12"}));
  });
}

TEST_F(Drift, ARotationThatLostItsPartnerIsUndone) {
  recipe = Recipe::parse(R"(
    quant_cfg:
      - {quantizer_name: '*[qk]_bmm_quantizer', cfg: {num_bits: 8, rotate: true}}
  )");
  const Project old(site(), {});
  save(old);
  for (const std::string kept : {"q_bmm_quantizer", "k_bmm_quantizer"}) {
    const Project now({kept}, {});
    const std::string warnings = load(now);
    EXPECT_EQ(count_warnings(warnings), 1);
    EXPECT_TRUE(contains(warnings, {"own rotation: 0.attn." + kept}));
    EXPECT_BITS(
        now.attention->quantizers.at(kept).amax(),
        old.attention->quantizers.at(kept).amax());
    const Tensor exact = x.matmul(x.mT());
    const Tensor scores = now.attention->scores(x);
    EXPECT_FALSE(scores.equal(exact));
    EXPECT_TRUE(scores.allclose(exact, /*rtol=*/0, /*atol=*/0.2));
  }
}

TEST_F(Drift, LoadScalesLeavesOnlyAWholeSiteOut) {
  save(Project({"k_bmm_quantizer", "v_bmm_quantizer"}, {}));
  const Project now(site(), site());
  calibrate(now);
  EXPECT_ERROR(load_scales(now, file), "lacks 0.attn.q_bmm_quantizer");
  EXPECT_TRUE(contains(summary(now), {"12 of 12"}));

  const std::string warnings =
      warnings_of([&] { load_scales(now, file, {"*[kv]_bmm_quantizer"}); });
  EXPECT_EQ(count_warnings(warnings), 1);
  EXPECT_TRUE(contains(warnings, {"stay off", "1.gate.k_bmm"}));
  EXPECT_TRUE(contains(summary(now), {"8 of 12"}));
  EXPECT_ERROR(
      load_scales(Project(site(), {}, 3), file, {"*[kv]_bmm_quantizer"}),
      "lacks 2.attn.k_bmm_quantizer");
}

TEST_F(Drift, CalibrationMayMissASiteInEveryInstanceOfItsClass) {
  for (const char* preset : {"fp8_qkv", "int4_kv", "nvfp4_rotate_kv"}) {
    recipe = Recipe::preset(preset);
    const Project old(site(), {});
    const Project now(site(), site());
    calibrate(old);
    const std::string warnings = warnings_of([&] { calibrate(now, "attn"); });
    EXPECT_EQ(count_warnings(warnings), 1) << preset;
    EXPECT_TRUE(contains(warnings, {"stay off", "0.gate.k", "1.gate.v"}));
    EXPECT_BITS(now.attention->scores(x), old.attention->scores(x));
    EXPECT_TRUE(now.gate->scores(x).allclose(old.gate->scores(x), 1e-4, 1e-4));
    EXPECT_BITS(now.gate->pass("v_bmm_quantizer", x), x);
  }
}

TEST_F(Drift, CalibrationMayMissNothingElse) {
  const Project project(site(), site());
  EXPECT_ERROR(calibrate(project, "0."), "never reached: 1.attn.q");
  EXPECT_ERROR(calibrate(project, ".k_"), "never reached: 0.attn.q");
  EXPECT_ERROR(calibrate(project, "nothing"), "never reached: 0.attn.q");
  recipe = recipe_for_all("{num_bits: 8}");
  EXPECT_ERROR(
      calibrate(Project(site(), {"own_quantizer"}), "attn"),
      "never reached: 0.gate.own_quantizer");
}

TEST_F(Drift, AShardThatMissedASiteAddsNothingToIt) {
  const Project project(site(), site());
  save(project);
  const Tensor first = x.abs().max();
  x *= 2;
  warnings_of([&] { calibrate(project, "attn"); });
  save_state(project, path("partial"));
  for (const auto& shards :
       {std::vector{file, path("partial")}, {path("partial"), file}}) {
    merge_states(shards, path("all"));
    load_state(project, path("all"));
    EXPECT_BITS(project.gate->quantizers.at("k_bmm_quantizer").amax(), first);
    EXPECT_BITS(
        project.attention->quantizers.at("k_bmm_quantizer").amax(), first * 2);
  }
}

TEST_F(Drift, ASearchNeedsDataForEverySiteThatItMeasures) {
  const Project project(site(), site(), /*layers=*/1);
  SearchOptions options;
  options.bits = 12;
  options.candidates = {Recipe::parse(
      "quant_cfg: [{quantizer_name: '*k_bmm*', cfg: {num_bits: 8}}]")};
  options.loop = [&] { project.attention->scores(x); };
  const auto run = [&] {
    return project.attention->scores(x) + project.gate->scores(x);
  };
  warnings_of([&] {
    EXPECT_ERROR(
        search_recipe(project, run, options), "0.gate.k", "`run` does");
  });
}

} // namespace
} // namespace attnquant::test
