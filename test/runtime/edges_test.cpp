// Values, files and callers at the edge of what the runtime takes.
#include "support.h"

#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

namespace attnquant::test {
namespace {

using Edges = Test;

const std::string kHalfScales =
    "block_sizes: {-1: 32, type: dynamic, scale_bits: e5m10}";

std::vector<Recipe> presets_and_more() {
  std::vector<Recipe> recipes;
  for (const std::string& name : Recipe::preset_names()) {
    if (name != "nvfp4_rotate_kv") {
      recipes.push_back(Recipe::preset(name));
    }
  }
  for (const std::string& cfg : std::vector<std::string>{
           "{num_bits: 4, qscheme: affine, " + kHalfScales + "}",
           "{num_bits: 8, bias: {-2: null, method: max_min}}",
           "{num_bits: 8, bias: {-2: null, method: max_min, type: dynamic}}",
           "{num_bits: 8, bias: {-2: null, type: dynamic}}",
           "{num_bits: e4m3, rotate: {enable: true, unpaired: true}}",
           "{num_bits: 8, calibrator: mse_search}",
           "{num_bits: 8, calibrator: percentile}",
           "{block_sizes: {-1: 32, type: dynamic, scale_bits: e8m0}}"}) {
    recipes.push_back(recipe_for_all(cfg));
  }
  return recipes;
}

TEST_F(Edges, FiniteInputGivesFiniteOutput) {
  const Tensor noise = torch::randn({1, 2, 40, 64});
  for (const auto& [type, largest] :
       {std::pair(torch::kHalf, 65504.0),
        std::pair(torch::kBFloat16, 1e15),
        std::pair(torch::kFloat, 1e15)}) {
    for (const Tensor& unit :
         {(noise / 2).clamp(-1, 1),
          noise.sign(),
          (1 - noise.abs() / 8).clamp(0, 1)}) {
      const Tensor x = (unit * largest).to(type);
      for (const Recipe& recipe : presets_and_more()) {
        SCOPED_TRACE(c10::str(type, recipe.to_yaml()));
        Single single;
        ASSERT_EQ(
            error_of([&] {
              warnings_of([&] {
                quantize(single, recipe, [&] { single.quantizer(x); });
              });
            }),
            "");
        const Tensor y = single.quantizer(x);
        EXPECT_TRUE(y.isfinite().all().item<bool>());
        on_every_path([&](const PutOnPath& put) {
          EXPECT_TRUE(single.quantizer(put(x)).isfinite().all().item<bool>());
        });
      }
    }
  }
}

TEST_F(Edges, ACacheOfLargeHalvesAttendsFinitely) {
  const Tensor v = torch::full({1, 2, 40, 64}, 65504, torch::kHalf);
  const Tensor k = torch::randn_like(v);
  AttentionImpl site;
  quantize(site, Recipe::preset("mxfp4_kv"));
  on_every_path([&](const PutOnPath& put) {
    KvCache cache(site.k_bmm_quantizer, site.v_bmm_quantizer);
    cache.append(put(k), put(v));
    EXPECT_BITS(cache.values().cpu(), v);
    EXPECT_GT(cache.attend(put(k.narrow(2, 0, 1))).min().item<float>(), 65000);
    EXPECT_LE(cache.attend(put(k.narrow(2, 0, 1))).max().item<float>(), 65504);
  });
}

TEST_F(Edges, ARangeThatAFormatCannotHoldIsWarnedOf) {
  const auto warnings = [](const std::string& cfg, double size) {
    const Tensor x = torch::full({1, 2, 20, 64}, size, torch::kBFloat16);
    return warnings_of([&] { const Single single(cfg, {x}); });
  };
  const std::string four_bits = "{num_bits: 4, " + kHalfScales + "}";
  EXPECT_EQ(warnings(four_bits, 4e5), "");
  EXPECT_TRUE(contains(
      warnings(four_bits, 1 << 20),
      {"k_bmm_quantizer: ", "1.04858e+06", "at most 458528"}));
  EXPECT_TRUE(contains(warnings(four_bits, 1e-8), {"too small"}));
  EXPECT_EQ(warnings(four_bits, 0), "");
  const std::string cast = "{num_bits: e4m3, use_constant_amax: true}";
  EXPECT_EQ(warnings(cast, 448), "");
  EXPECT_TRUE(contains(warnings(cast, 512), {"at most 448"}));
  // What counts is the value that is rounded.
  const std::string more = "{num_bits: e4m3, use_constant_amax: true, ";
  EXPECT_TRUE(contains(
      warnings(more + "rotate: {enable: true, mode: rotate_back}}", 100),
      {"reaches 800"}));
  EXPECT_EQ(warnings(more + "bias: {-2: null}}", 512), "");
  EXPECT_EQ(warnings(more + "keep_first: 20}", 512), "");
  EXPECT_TRUE(contains(
      warnings_of([&] {
        const Single single(
            more + "bias: {-2: null}}", {torch::randn({2, 20, 64}) * 1000});
      }),
      {"at most 448"}));
  const TokenMask all_padding(torch::zeros({20}));
  EXPECT_EQ(warnings(cast, 512), "");
}

TEST_F(Edges, AMessageHasTheRealCauseAndTheCallersShape) {
  const std::string cfg =
      "{num_bits: 4, bias: {-2: null, -4: null}, keep_first: 1, keep_last: 10}";
  EXPECT_ERROR(
      Single(cfg, {torch::randn({2, 3, 1, 64})}),
      "the tokens of keep_first",
      "longer inputs");
  EXPECT_ERROR(
      Single(cfg, {torch::full({2, 3, 20, 64}, 1e38)}),
      "reaches 1e+38",
      "overflow");
  const Single single(cfg, {torch::randn({2, 3, 20, 64})});
  EXPECT_ERROR(
      single.quantizer(torch::randn({2, 4, 20, 64})),
      "input is [2, 4, 20, 64]");
  const std::string error =
      error_of([&] { single.quantizer(torch::randn({2, 20, 4, 64}), "bthd"); });
  EXPECT_TRUE(contains(error, {"input is [2, 20, 4, 64]"}));
  EXPECT_FALSE(contains(error, {"9, 64"}));
}

TEST_F(Edges, DeeplyNestedLookAheadsAreRefused) {
  const auto add = [](const std::string& regex) {
    Recipe().add({.regex = regex, .enable = true});
  };
  EXPECT_NO_THROW(add("^(?!.*(?=a))(?=b)(?!c)((d))"));
  EXPECT_NO_THROW(add(R"([(?=][(?=][(?=]\(?=\(?=\(?=)"));
  EXPECT_ERROR(add("(?=.*(?!.*(?=.*x)))"), "deeper than 2");
  EXPECT_ERROR(add(R"((?=[)](?=\)[[:alpha:])](?=x))))"), "deeper than 2");
}

TEST_F(Edges, TheSummaryKeepsBracketsInARegexAndAPath) {
  std::filesystem::create_directory(path("a (copy)"));
  Model model;
  quantize(
      model,
      Recipe::load(write(
          "a (copy)/r.yaml",
          "quant_cfg: [{regex: '(a|b).k', preset: fp8_cast_kv}]")));
  EXPECT_TRUE(contains(
      summary(model),
      {"regex (a|b).k (r.yaml:1): fp8_cast_kv",
       "r.yaml is " + path("a (copy)/r.yaml").string() + "\n"}));
}

TEST_F(Edges, CompareTakesAndRestoresBuffersOfAnyDtype) {
  const Tensor x = torch::randn({4, 8});
  Single single("{num_bits: 4}", {x});
  std::vector<Tensor> memories;
  for (const auto type :
       {at::kFloat8_e4m3fn,
        at::kFloat8_e5m2,
        at::kUInt16,
        at::kUInt32,
        at::kUInt64,
        at::kBits8,
        at::kBits16,
        at::kBool,
        at::kComplexHalf,
        at::kComplexFloat,
        at::kComplexDouble}) {
    memories.push_back(torch::zeros({32}, at::kByte));
    single.register_buffer(c10::toString(type), memories.back().view(type));
  }
  single.register_buffer(
      "quantized", at::quantize_per_tensor(x, 0.1, 0, at::kQInt8));
  compare(single, [&] {
    for (const Tensor& memory : memories) {
      EXPECT_EQ(memory.count_nonzero().item<int64_t>(), 0);
      memory.fill_(1);
    }
    return single.quantizer(x);
  });
  EXPECT_EQ(torch::cat(memories).count_nonzero().item<int64_t>(), 0);
}

TEST_F(Edges, ATraceHoldsAtAnyLengthOrIsRefused) {
  namespace jit = torch::jit;
  const Tensor first = torch::randn({1, 2, 20, 64});
  const Tensor other = torch::randn({3, 2, 31, 64}) * 2;
  int64_t traced = 0;
  std::vector<Recipe> recipes = presets_and_more();
  for (const char* cfg :
       {"{axis: 1}",
        "{type: dynamic}",
        "{type: dynamic, axis: -2}",
        "{axis: -1, qscheme: affine}",
        "{type: dynamic, qscheme: affine}",
        "{bias: {-2: null, -4: null}}"}) {
    recipes.push_back(recipe_for_all(cfg));
  }
  for (const Recipe& recipe : recipes) {
    SCOPED_TRACE(recipe.to_yaml());
    Single single;
    quantize(single, recipe, [&] { single.quantizer(first); });
    std::shared_ptr<jit::Graph> graph;
    const std::string error = error_of([&] {
      graph = jit::tracer::trace(
                  {first},
                  [&](jit::Stack inputs) {
                    return jit::Stack{single.quantizer(inputs[0].toTensor())};
                  },
                  [](const Tensor&) { return ""; })
                  .first->graph;
    });
    if (!graph) {
      EXPECT_TRUE(
          contains(error, {"k_bmm_quantizer: torch::jit can trace only"}));
      continue;
    }
    ++traced;
    // A bias for each sequence fits one batch size.
    const Tensor input = error_of([&] { single.quantizer(other); }).empty()
                             ? other
                             : other.narrow(0, 0, 1);
    jit::Stack stack{input};
    jit::GraphExecutor(graph, "traced").run(stack);
    EXPECT_BITS(stack[0].toTensor(), single.quantizer(input));
  }
  EXPECT_GE(traced, 5);
}

TEST_F(Edges, WhatOnlyAReplicaObservesIsWarnedOfOnce) {
  Model model;
  const Tensor x = torch::randn({2, 6, 32});
  model.calibrate(Recipe::preset("int8_kv"), x);
  const auto run_replica = [&] {
    std::dynamic_pointer_cast<Model>(model.clone())->forward(x);
  };
  EXPECT_EQ(warnings_of(run_replica), "");
  unfreeze_observers(model);
  EXPECT_EQ(warnings_of([&] { model.forward(x); }), "");
  EXPECT_TRUE(
      contains(warnings_of(run_replica), {"data_parallel", "never reach"}));
  EXPECT_EQ(warnings_of(run_replica), "");
}

TEST_F(Edges, AStateFileThatCouldNotLoadOrRunIsRefused) {
  const Tensor x = torch::randn({2, 3, 8, 4});
  Single single("{axis: 1, qscheme: affine}", {x});
  save_state(single, path("state"));
  const std::string good = read(path("state"));
  std::string edited = good;
  const std::string axis = R"(\"axis\":[1])";
  const size_t at = edited.find(axis);
  ASSERT_NE(at, std::string::npos) << good;
  edited.replace(at, axis.size(), R"(\"axis\":[ ])");
  EXPECT_ERROR(load_state(single, write("edited", edited)), "no input can fit");
  // The zero points are the last tensor.
  edited = good.substr(0, good.size() - 4) + std::string("\0\0\0\x3f", 4);
  EXPECT_ERROR(
      load_state(single, write("edited", edited)), "zero_point", "0.5");

  torch::nn::Module latin;
  latin.register_module("caf\xe9", std::make_shared<Single>());
  EXPECT_ERROR(save_state(latin, path("state")), "not UTF-8");
  EXPECT_EQ(read(path("state")), good);
}

TEST_F(Edges, AnExportWarnsOfWhatEnginesReadOtherwise) {
  const Tensor x = torch::randn({2, 3, 8, 16});
  const auto warnings = [&](const Recipe& recipe,
                            const ExportOptions& options = {}) {
    Single single;
    quantize(single, recipe, [&] { single.quantizer(x); });
    return warnings_of(
        [&] { export_kv_scales(single, path("scales"), options); });
  };
  const Recipe nvfp4 = Recipe::preset("nvfp4_kv");
  EXPECT_EQ(warnings(Recipe::preset("fp8_kv")), "");
  EXPECT_TRUE(contains(warnings(nvfp4), {"amax / 448", "nvfp4_as_fp8_scale"}));
  const std::string unnamed = read(path("scales"));
  EXPECT_EQ(warnings(nvfp4, {.nvfp4_as_simulated = true}), "");
  EXPECT_EQ(read(path("scales")), unnamed);
  EXPECT_EQ(warnings(nvfp4, {.nvfp4_as_fp8_scale = true}), "");
  EXPECT_ERROR(
      warnings(nvfp4, {.nvfp4_as_fp8_scale = true, .nvfp4_as_simulated = true}),
      "not both");
  EXPECT_TRUE(
      contains(warnings(Recipe::preset("fp8_affine_kv")), {"ignore k_bias"}));
  EXPECT_TRUE(contains(warnings(recipe_for_all("{axis: 1}")), {"each head"}));
}

} // namespace
} // namespace attnquant::test
