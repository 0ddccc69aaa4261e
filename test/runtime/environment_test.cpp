// The variables are read when the program starts, so each run is a death test
// that starts this program again.
#include "packed_support.h"

// OpenMP leaks a block when `exit` is called from inside a test.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() {
  return "leak:___kmp_allocate_align";
}
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" const char* __lsan_default_options() {
  return "print_suppressions=0";
}

namespace attnquant::test {

/// A decoder layer as --pack leaves it.
struct Growing : torch::nn::Module {
  Tensor forward(const Tensor& x) {
    keys = keys.defined() ? torch::cat({keys, k(x)}, 2) : k(x);
    values = values.defined() ? torch::cat({values, v(x * 2)}, 2) : v(x * 2);
    return q(x).matmul(keys.mT()).softmax(-1).matmul(values);
  }

  Tensor keys;
  Tensor values;
  TensorQuantizer q{*this, "q_bmm_quantizer"};
  TensorQuantizer k{*this, "k_bmm_quantizer", Placement::kPacked};
  TensorQuantizer v{*this, "v_bmm_quantizer", Placement::kPacked};
};

namespace {

class Environment : public testing::Test {
 protected:
  using Variables = std::map<std::string, std::string>;

  Environment() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto fresh = std::filesystem::temp_directory_path() /
                       ("attnquant environment " + std::to_string(getpid()));
    // A child keeps its parent's folder.
    setenv(kFolder, fresh.c_str(), /*overwrite=*/0);
    folder_ = getenv(kFolder);
    std::filesystem::create_directory(folder_);
  }
  ~Environment() override {
    unsetenv(kFolder);
    remove_folder(folder_);
  }

  std::string path(const std::string& name) const {
    return folder_ / name;
  }
  std::string recipe_file(const std::string& rules) const {
    std::ofstream(path("my recipe.yaml")) << "quant_cfg: [" << rules << "]";
    return path("my recipe.yaml");
  }

  /// `printed` is a regular expression for its stderr.
  static void expect_run(
      const Variables& variables,
      const std::function<void()>& program,
      const std::string& printed,
      int status = 0) {
    for (const auto& [name, value] : variables) {
      setenv(("ATTNQUANT_" + name).c_str(), value.c_str(), 1);
    }
    EXPECT_EXIT(
        {
          const at::NoGradGuard no_gradient;
          program();
          std::exit(HasFailure() ? 99 : 0);
        },
        testing::ExitedWithCode(status),
        printed);
    for (const auto& [name, value] : variables) {
      unsetenv(("ATTNQUANT_" + name).c_str());
    }
  }

  static Tensor input(int64_t tokens, int seed = 0) {
    torch::manual_seed(seed);
    return torch::randn({1, 2, tokens, 64}) + seed;
  }
  static Tensor decode(Growing& layer, int64_t prompt = 20) {
    layer.keys = layer.values = Tensor();
    layer.forward(input(prompt));
    layer.forward(input(1, 1));
    return layer.forward(input(1, 2));
  }
  static void run_one_layer() {
    Growing layer;
    decode(layer);
  }

 private:
  static constexpr const char* kFolder = "ATTNQUANT_TEST_FOLDER";
  std::filesystem::path folder_;
};

TEST_F(Environment, ARecipeGivesWhatQuantizeGives) {
  expect_run(
      {{"RECIPE", "int8_per_token_kv"}},
      [] {
        Growing layer;
        const Tensor y = decode(layer, 2046);
        EXPECT_TRUE(is_packed(layer.keys));
        Growing twin;
        quantize(twin, Recipe::preset("int8_per_token_kv"));
        layer.keys = layer.values = Tensor();
        EXPECT_BITS(y, decode(twin, 2046));
      },
      "^attnquant: ATTNQUANT_RECIPE=int8_per_token_kv: quantizing\n"
      "attnquant: the program configured 3 of its 6 quantizers itself[^\n]*\n"
      "attnquant: 2 of 6 quantizers were turned on by the environment. The "
      "cache peaked at 5[0-9][0-9].. KiB, 0.2[789] of its 2.0 MiB as floats. "
      "12 calls read codes, and 0 first had to make floats\n$");
}

TEST_F(Environment, EmptyVariablesDoNothing) {
  expect_run(
      {{"RECIPE", ""}, {"CALIBRATE", ""}, {"STATE", ""}}, run_one_layer, "^$");
}

TEST_F(Environment, ReachesBuffersCachesLayersAndLaterModels) {
  const std::string rules =
      "{quantizer_name: '*', preset: int8_per_token_kv}, {op: linear, "
      "quantizer_name: '*.input*', cfg: {num_bits: 2, type: dynamic}}";
  expect_run(
      {{"RECIPE", recipe_file(rules)}},
      [] {
        torch::nn::Module owner;
        const torch::nn::Linear linear(64, 4);
        const LayerQuantizers layer(owner, "up", Layer::kLinear);
        const Tensor x = input(4);
        const Tensor buffer = torch::zeros({1, 2, 8, 64});
        const PackedSite site;
        const Tensor slot = packable(buffer).narrow(2, 0, 4);
        slot.copy_(site.k(x));
        EXPECT_TRUE(is_packed(buffer));
        EXPECT_FALSE(layer(linear)(x).equal(linear.ptr()->forward(x)));

        const Site later;
        KvCache cache = later.cache();
        cache.append(x, x);
        EXPECT_BITS(cache.keys(), unpack(site.k(x)));
      },
      "5 of 10 quantizers were turned on");
}

TEST_F(Environment, SaysWhenNothingWasGained) {
  const Variables recipe = {{"RECIPE", "fp8_cast_kv"}};
  expect_run(recipe, [] {}, "had no effect.* made no quantizer");
  expect_run(recipe, [] { Site(); }, "had no effect.* called no quantizer");
  expect_run(recipe, [] { Site().k(input(1)); }, "no memory was saved");
}

TEST_F(Environment, ALayerInFloatDoesNotFlatterTheSummary) {
  expect_run(
      {{"RECIPE", recipe_file("{regex: 'Growing.1', preset: fp8_cast_kv}")}},
      [] {
        std::array<Growing, 2> layers;
        // As in a server, another thread calls them.
        std::jthread([&] {
          decode(layers[0]);
          decode(layers[1]);
        });
      },
      "^[^\n]*quantizing\nattnquant: 2 of 6 .* 2 of 4 for k and v gave no "
      "codes, .* not counted. The rest of the cache peaked");
}

TEST_F(Environment, CalibrationWarnsAsQuantizeDoes) {
  expect_run(
      {{"RECIPE", "int3_kv"}, {"CALIBRATE", path("state")}},
      [] {
        const Site site;
        site.k(input(8));
        site.v(input(8) * 1e8);
      },
      "warning: [^\n]*v_bmm_quantizer: what it rounds reaches.*"
      "warning: calibration showed these no queries[^\n]*k_bmm_quantizer");
}

TEST_F(Environment, CalibratesAsQuantizeDoes) {
  const auto all = [](const std::string& cfg, const std::string& more = "") {
    return "{regex: '[kv]_bmm', cfg: " + cfg + more + "}";
  };
  const std::string tied = ", shared_scale: one";
  const std::vector<std::string> cases = {
      "{quantizer_name: '*', preset: int4_kv}",
      "{quantizer_name: '*', preset: int3_kv}",
      "{quantizer_name: '*', preset: nvfp4_rotate_kv}",
      all("{calibrator: {method: mse, stride: 64}}", tied),
      all("{calibrator: percentile}"),
      all("{qscheme: affine, calibrator: min_max}", tied)};
  const auto run_both = [](Growing& first, Growing& second) {
    return decode(first, 30) + decode(second, 17);
  };
  for (const std::string& rules : cases) {
    SCOPED_TRACE(rules);
    expect_run(
        {{"RECIPE", recipe_file(rules)}, {"CALIBRATE", path("state")}},
        [&] {
          // One is gone at exit, and the other is never destroyed.
          Growing first;
          static auto* const second = new Growing;
          const Tensor y = run_both(first, *second);
          Growing off;
          reset_quantizers(off);
          EXPECT_BITS(y, run_both(off, off));
        },
        "observing in float.*wrote the state of [46] enabled quantizers");
    expect_run(
        {{"STATE", path("state")}},
        [&] {
          Collector collector;
          Growing first;
          Growing second;
          const Tensor y = run_both(first, second);
          EXPECT_TRUE(is_packed(second.keys));
          quantize(collector, Recipe::load(path("my recipe.yaml")), [&] {
            run_both(first, second);
          });
          EXPECT_BITS(y, run_both(first, second));
        },
        "ATTNQUANT_STATE=.*: quantizing");
  }
}

TEST_F(Environment, CalibratesACacheByHandAndAClone) {
  const auto program = [](bool is_on) {
    const Site site;
    KvCache cache = site.cache();
    cache.append(input(4), input(4));
    EXPECT_EQ(cache.keys().equal(input(4)), !is_on);
    const auto clone = std::dynamic_pointer_cast<Model>(Model().clone());
    clone->forward(torch::ones({1, 4, 32}));
    EXPECT_EQ(clone->a->k_bmm_quantizer.amax().defined(), is_on);
  };
  expect_run(
      {{"RECIPE", "int8_kv"}, {"CALIBRATE", path("state")}},
      [&] { program(false); },
      "state of 6 enabled");
  expect_run({{"STATE", path("state")}}, [&] { program(true); }, "6 of 21");
}

using CudaEnvironment = Environment;

TEST_F(CudaEnvironment, AStateFromTheGpuIsWrittenAtExit) {
  if (!torch::cuda::is_available()) {
    GTEST_SKIP() << "LibTorch sees no CUDA device";
  }
  expect_run(
      {{"RECIPE", "int8_kv"}, {"CALIBRATE", path("state")}},
      [] { Growing().forward(input(20).cuda()); },
      "wrote the state of 2 enabled");
  expect_run(
      {{"STATE", path("state")}},
      [] {
        const Growing layer;
        const Tensor y = layer.k(input(20).cuda());
        EXPECT_BITS(
            y, Single("{num_bits: 8}", {input(20)}).quantizer(input(20)));
      },
      "saves nothing");
}

TEST_F(Environment, WhatTheRunMissedStaysOff) {
  expect_run(
      {{"RECIPE", "int8_kv"}, {"CALIBRATE", path("state")}},
      [] {
        Growing used;
        const Growing idle;
        decode(used);
      },
      "never reached these, so they stay off: attnquant::test::Growing.1.k_");
  expect_run(
      {{"STATE", path("state")}, {"RECIPE", "int4_kv"}},
      [] {
        std::array<Growing, 3> layers;
        EXPECT_TRUE(layers[0].k.is_enabled());
        EXPECT_FALSE(layers[1].k.is_enabled() || layers[2].k.is_enabled());
      },
      "lacks these quantizers.*Growing.2.k_.*not ATTNQUANT_RECIPE=int4_kv");
  expect_run(
      {{"STATE", path("state")}},
      run_one_layer,
      "has 3 quantizers that the program never made, such as .*Growing.1.");
}

TEST_F(Environment, ALongCalibrationShowsProgress) {
  expect_run(
      {{"RECIPE", "int8_kv"}, {"CALIBRATE", path("state")}},
      [] {
        const Site site;
        site.k(input(1));
        std::this_thread::sleep_for(std::chrono::seconds(5));
        site.k(input(1));
      },
      "calibrating for [0-9]+ s, at input 2\n");
}

TEST_F(Environment, TheProgramsOwnCallsWin) {
  const auto program = [&] {
    Growing layer;
    quantize(layer, Recipe::preset("fp8_cast_kv"));
    save_state(layer, path("own"));
    Growing loaded;
    load_state(loaded, path("own"));
    EXPECT_BITS(decode(loaded), decode(layer));
    EXPECT_TRUE(contains(summary(loaded), {"fp8_cast_kv"}));
  };
  const std::string wins = "^[^\n]*configured 6 of its 6 quantizers itself";
  expect_run({{"RECIPE", "int8_kv"}}, program, wins);
  expect_run(
      {{"RECIPE", "int8_kv"}, {"CALIBRATE", path("state")}}, program, wins);
  EXPECT_FALSE(std::filesystem::exists(path("state")));
}

TEST_F(Environment, ACallThatFailsDoesNotWin) {
  expect_run(
      {{"RECIPE", "int8_kv"}, {"CALIBRATE", path("state")}},
      [&] {
        Growing layer;
        EXPECT_ERROR(load_state(layer, path("gone")), "cannot read");
        decode(layer);
        EXPECT_ERROR(quantize(layer, Recipe::preset("fp8_kv")), "loop");
      },
      "^[^\n]*observing[^\n]*\nattnquant: wrote the state of 2 enabled");
}

TEST_F(Environment, ThreadsMayMakeAndCallModelsAtOnce) {
  expect_run(
      {{"RECIPE",
        recipe_file(
            "{regex: '[qk]_bmm', cfg: {type: dynamic, "
            "axis: -2, rotate: true}}")}},
      [] {
        const Tensor x = input(4);
        const Site shared;
        const auto work = [&] {
          for (int i = 0; i < 50; ++i) {
            EXPECT_FALSE(Site().k(x).equal(x) || shared.q(x).equal(x));
          }
        };
        const std::array<std::jthread, 3> threads = {
            std::jthread(work), std::jthread(work), std::jthread(work)};
      },
      "^[^\n]*quantizing\nattnquant: 302 of 453 quantizers");
}

TEST_F(Environment, AWrongValueStopsTheProgram) {
  const auto stops = [](const Variables& variables, const std::string& cause) {
    expect_run(variables, run_one_layer, "attnquant: error: .*" + cause, 1);
  };
  stops({{"RECIPE", "int8_vk"}}, "=int8_vk: unknown preset.*int8_kv");
  stops({{"RECIPE", "gone.yaml"}}, "cannot read gone.yaml");
  stops({{"RECIPE", "int8_kv"}}, "needs calibration.*ATTNQUANT_CALIBRATE");
  stops({{"CALIBRATE", "x"}}, "Set ATTNQUANT_RECIPE");
  stops({{"CALIBRATE", "x"}, {"STATE", "x"}}, "one of the two");
  stops({{"STATE", path("gone")}}, "ATTNQUANT_STATE: cannot read");
  stops(
      {{"RECIPE", "int8_kv"}, {"CALIBRATE", path("gone/x")}},
      "cannot write in .*gone");
  stops({{"RECIPE", "int8_kv"}, {"CALIBRATE", path("")}}, "not a regular");
  stops({{"RECIPE", recipe_file("{cgf: 1}")}}, "recipe.yaml:1: .*cgf");
  stops(
      {{"RECIPE",
        recipe_file(
            "{quantizer_name: 'layers.0.attn.k_bmm_quantizer', enable: "
            "true}")}},
      "enables no quantizer. For example, attnquant::test::Growing.0.v_");
  stops(
      {{"RECIPE", recipe_file("{regex: k_, cfg: {calibrator: mse_search}}")},
       {"CALIBRATE", path("state")}},
      "two passes");
}

TEST_F(Environment, AStateByModulePathIsRefused) {
  expect_run(
      {},
      [&] {
        Model model;
        quantize(model, Recipe::preset("fp8_cast_kv"));
        save_state(model, path("state"));
      },
      "^$");
  expect_run(
      {{"STATE", path("state")}},
      [] { Model().forward(torch::ones({1, 4, 32})); },
      "like 'a.k_bmm_quantizer'.*module's path.*load_state",
      1);
}

} // namespace
} // namespace attnquant::test
