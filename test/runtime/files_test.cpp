// State files and exported scales. files_test.py checks both against Python's
// safetensors.
#include "support.h"

#include <random>

namespace attnquant::test {
namespace {

class Files : public Test {
 protected:
  std::string saved(const Recipe& recipe, const std::vector<Tensor>& batches) {
    quantize(model, recipe, [&] {
      for (const Tensor& batch : batches) {
        model.forward(batch);
      }
    });
    save_state(model, path("state"));
    return read(path("state"));
  }

  /// The one scale in the export of `single`.
  float exported(const Single& single, const ExportOptions& options = {}) {
    export_kv_scales(single, path("scales"), options);
    const std::string bytes = read(path("scales"));
    float scale = 0;
    std::memcpy(&scale, &bytes[bytes.size() - 4], 4);
    return scale;
  }

  Model model;
  const Tensor x = at::randn({2, 6, 32});
  const Recipe fp8 = Recipe::preset("fp8_kv");
};

std::string replaced(
    std::string text, const std::string& from, const char* to) {
  return text.replace(text.rfind(from), from.size(), to);
}

TEST_F(Files, StateRestoresEveryPreset) {
  for (const std::string& name : Recipe::preset_names()) {
    const std::string bytes = saved(Recipe::preset(name), {x});
    const Tensor expected = model.forward(x * 2);
    const std::string table = summary(model);
    model.calibrate(recipe_for_all("{num_bits: 2}"), x);
    load_state(model, path("state"));
    EXPECT_BITS(model.forward(x * 2), expected) << name;
    EXPECT_EQ(summary(model), table);
    save_state(model, path("state"));
    EXPECT_EQ(read(path("state")), bytes);
  }
}

TEST_F(Files, StoredFilesOfVersion1Open) {
  const std::filesystem::path stored = ATTNQUANT_STORED_FOLDER;
  const Tensor seen =
      ((at::arange(192) * 37).remainder(101) - 40).div(16).view({1, 2, 6, 16});
  torch::nn::Module owner;
  std::vector<TensorQuantizer> quantizers;
  for (int i = 0; i < 10; ++i) {
    quantizers.emplace_back(owner, "n" + std::to_string(i));
  }
  const auto outputs = [&] {
    std::vector<Tensor> all;
    for (const TensorQuantizer& quantizer : quantizers) {
      all.push_back(quantizer(seen));
    }
    return at::stack(all);
  };
  load_state(owner, stored / "version1.safetensors");
  EXPECT_TRUE(contains(summary(owner), {"per head", "pair", "9 of 10"}));
  const Tensor loaded = outputs();
  quantize(owner, Recipe::load(stored / "version1.yaml"), outputs);
  EXPECT_BITS(loaded, outputs());
}

TEST_F(Files, WrongKeysAreListedAndNothingIsLoaded) {
  const std::string bytes = saved(fp8, {x});
  reset_quantizers(model);
  EXPECT_ERROR(
      load_state(
          model,
          write(
              "keys",
              replaced(
                  bytes,
                  "b.v_bmm_quantizer._amax",
                  "b.z_bmm_quantizer._amax"))),
      "missing: b.v_bmm_quantizer._amax",
      "extra: b.z_bmm_quantizer._amax");
  EXPECT_FALSE(model.a->k_bmm_quantizer.is_enabled());

  torch::nn::Module other;
  other.register_module("a", model.a);
  other.register_module("c", model.b);
  EXPECT_ERROR(
      load_state(other, path("state")),
      "missing: c.k_bmm_quantizer",
      "extra: b.k_bmm_quantizer");
  EXPECT_FALSE(model.a->k_bmm_quantizer.is_enabled());
}

TEST_F(Files, DamagedStateIsRefused) {
  const std::string bytes = saved(fp8, {x});
  const auto load = [&](const std::string& text) {
    load_state(model, write("bad", text));
  };
  for (size_t size = 0; size < bytes.size(); size += size < 16 ? 1 : 97) {
    EXPECT_ERROR(load(bytes.substr(0, size)), "bad: truncated");
  }
  const std::string but_last = bytes.substr(0, bytes.size() - 4);
  EXPECT_ERROR(load(but_last), "truncated");
  EXPECT_ERROR(load(bytes + "x"), "belong to no tensor");
  EXPECT_ERROR(load(but_last + "\xff\xff\xff\x7f"), "b.v_bmm_quantizer", "nan");
  EXPECT_ERROR(load(but_last + "\x01\x01\x80\xbf"), "value -1");
  EXPECT_ERROR(load(replaced(bytes, "[4,8]", "[0,4]")), "overlap");
  EXPECT_ERROR(load(replaced(bytes, "[4,8]", "[4,9]")), "do not fit");
  EXPECT_ERROR(load(replaced(bytes, "F32", "I32")), "I32");
  EXPECT_ERROR(load(replaced(bytes, R"(n":"1")", R"(n":"2")")), "version 2");
  EXPECT_ERROR(load(std::string(64, '\xff')), "16 MiB");
  EXPECT_ERROR(
      load(std::string("\x40\0\0\0\0\0\0\0", 8) + std::string(64, '[')),
      "deeper than 16");
  std::filesystem::resize_file(path("bad"), uint64_t{1} << 30);
  EXPECT_ERROR(load_state(model, path("bad")), "256 MiB");
  export_kv_scales(model, path("scales"));
  EXPECT_ERROR(load_state(model, path("scales")), "not a state file");
}

TEST_F(Files, AMutatedStateLoadsWholeOrNotAtAll) {
  const Tensor keys = at::randn({1, 2, 4, 32});
  Single single(
      "{block_sizes: {-1: 16}, qscheme: affine, bias: {-2: null}}", {keys});
  save_state(single, path("state"));
  const std::string bytes = read(path("state"));
  std::mt19937 random(0);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string mutated = bytes;
    const size_t digit =
        bytes.find_first_of("0123456789", random() % bytes.find("]}}"));
    mutated.at(std::min(digit, bytes.size() - 1)) =
        "0123456789-,"[random() % 12];
    reset_quantizers(single);
    const bool loaded =
        error_of([&] { load_state(single, write("bad", mutated)); }).empty();
    ASSERT_EQ(single.quantizer.is_enabled(), loaded);
    error_of([&] { single.quantizer(keys); });
    refused += !loaded;
  }
  EXPECT_TRUE(refused > 200 && refused < 1800) << refused;
}

TEST_F(Files, SavingKeepsLinksAndSaysWhyItFailed) {
  model.calibrate(fp8, x);
  std::filesystem::create_symlink(write("target", "old"), path("link"));
  save_state(model, path("link"));
  EXPECT_TRUE(std::filesystem::is_symlink(path("link")));
  EXPECT_TRUE(contains(read(path("target")), {"a.k_bmm_quantizer._amax"}));
  EXPECT_ERROR(save_state(model, path("no/state")), "no/state", "No such file");
}

TEST_F(Files, MergedShardsEqualOneCalibration) {
  const Tensor y = at::randn({1, 9, 32}) * 1.2;
  for (const char* cfg :
       {"{num_bits: e4m3, axis: [1, 3]}",
        "{qscheme: affine, axis: -1, calibrator: min_max}",
        "{calibrator: min_max}",
        "{type: dynamic}"}) {
    const Recipe recipe = recipe_for_all(cfg);
    merge_states(
        {write("0", saved(recipe, {x})), write("1", saved(recipe, {y}))},
        path("merged"));
    EXPECT_EQ(read(path("merged")), saved(recipe, {x, y})) << cfg;
  }

  const auto merge = [&](const char* first, const char* second) {
    merge_states(
        {write("0", saved(recipe_for_all(first), {x})),
         write("1", saved(recipe_for_all(second), {y}))},
        path("merged"));
  };
  const char* average = "{calibrator: moving_average}";
  EXPECT_ERROR(merge("{num_bits: 8}", "{num_bits: 4}"), "a.k_bmm", "differs");
  EXPECT_ERROR(merge("{axis: 2}", "{axis: 2}"), "another shape");
  EXPECT_ERROR(merge(average, average), "moving_average");
  EXPECT_ERROR(merge("{bias: {-2: null}}", "{bias: {-2: null}}"), "bias");
}

TEST_F(Files, TheExportedScaleIsTheSimulatedOne) {
  const Tensor keys = at::full({2, 16}, 44.8);
  const Single fp8_keys("{num_bits: e4m3}", {keys});
  EXPECT_FLOAT_EQ(exported(fp8_keys), 0.1f);
  EXPECT_TRUE(contains(
      read(path("scales")), {"\"k_proj.k_scale\"", "\"FP8\"", "\"amax/448\""}));
  EXPECT_EQ(exported(fp8_keys, {.min_scale = 1}), 1);
  EXPECT_EQ(exported(Single("{num_bits: e4m3, use_constant_amax: true}")), 1);
  EXPECT_EQ(exported(Single("{num_bits: 8}", {keys})), 44.8f / 127);

  Single nvfp4;
  quantize(nvfp4, Recipe::preset("nvfp4_kv"), [&] { nvfp4.quantizer(keys); });
  EXPECT_EQ(exported(nvfp4), 44.8f / 2688);
  EXPECT_TRUE(contains(read(path("scales")), {"NVFP4", "amax/2688"}));
  EXPECT_FLOAT_EQ(exported(nvfp4, {.nvfp4_as_fp8_scale = true}), 0.1f);
  EXPECT_TRUE(contains(read(path("scales")), {"NVFP4", "amax/448"}));
}

TEST_F(Files, ExportSaysWhatItCannotWrite) {
  const auto run = [&](const ExportOptions& options = {}) {
    export_kv_scales(model, path("scales"), options);
  };
  EXPECT_ERROR(run(), "quantize first");
  model.calibrate(Recipe::preset("mxfp4_kv"), x);
  EXPECT_ERROR(run(), "a.k_bmm_quantizer", "dynamic");
  model.calibrate(Recipe::preset("16a8w"), x);
  EXPECT_ERROR(run(), "zero point");
  model.calibrate(fp8, x);
  EXPECT_ERROR(run({.rename = [](auto&) { return "same"; }}), "'same'");
  EXPECT_FALSE(std::filesystem::exists(path("scales")));

  model.calibrate(Recipe(fp8).add({.regex = "^b", .enable = false}), x);
  EXPECT_TRUE(contains(warnings_of(run), {"b.k_bmm_quantizer", "1.0"}));
  model.calibrate(Recipe::preset("nvfp4_rotate_kv"), x);
  EXPECT_TRUE(contains(warnings_of(run), {"rotates", "a.k_proj.k_scale"}));
}

TEST_F(Files, PythonReadsOursAndWeReadPythons) {
  Recipe recipe = Recipe::preset("fp8_affine_kv");
  recipe.add(
      {.quantizer_name = "b.v*",
       .cfg = Config{.axis = {1}},
       .note = "\"quoted\" \\ caf\xc3\xa9"});
  saved(recipe, {x});
  export_kv_scales(
      model, path("scales"), {.rename = [](const std::string& key) {
        return "model." + key;
      }});
  const std::string command = c10::str(
      "'" ATTNQUANT_PYTHON "' '" ATTNQUANT_FILES_SCRIPT "' ", path(""));
  const int status = WEXITSTATUS(std::system(command.c_str()));
  if (status == 77 || status == 127) {
    GTEST_SKIP() << "Python's safetensors is not installed";
  }
  ASSERT_EQ(status, 0);

  const Tensor expected = model.forward(x);
  reset_quantizers(model);
  load_state(model, path("resaved"));
  EXPECT_BITS(model.forward(x), expected);
}

} // namespace
} // namespace attnquant::test
