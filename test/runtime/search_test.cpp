// The search for a recipe, and writing recipes.
#include "support.h"

#include <random>

namespace attnquant::test {
namespace {

using Search = Test;

const auto kQuiet = [](int64_t, int64_t) {};

/// 0.5 bits for the scales, with 32 channels.
Recipe width(int bits, const std::string& more = "") {
  return Recipe::parse(
      "quant_cfg: [{quantizer_name: '*[kv]_bmm_quantizer', cfg: {num_bits: " +
      std::to_string(bits) +
      ", block_sizes: {-1: null, type: dynamic, scale_bits: e5m10}" + more +
      "}}]");
}

/// Each quantizer's error reaches the output apart from the others', times a
/// gain. So harms add up exactly, and the best mix can be enumerated.
struct Parallel : torch::nn::Module {
  void add(int64_t heads, double gain, Placement placement = {}) {
    const std::string name = "n" + std::to_string(inputs.size());
    quantizers.emplace_back(*this, name + "_v_bmm_quantizer", placement);
    inputs.push_back(at::randn({1, heads, 64, 32}));
    gains.push_back(gain);
  }

  Tensor forward() {
    std::vector<Tensor> parts;
    for (size_t i = 0; i < inputs.size(); ++i) {
      parts.push_back(quantizers[i](inputs[i]).flatten() * gains[i]);
    }
    return at::cat(parts);
  }

  SearchResult search(SearchOptions options) {
    options.logits = false;
    options.progress = options.progress ? options.progress : kQuiet;
    return search_recipe(*this, [&] { return forward(); }, options);
  }

  std::vector<TensorQuantizer> quantizers;
  std::vector<Tensor> inputs;
  std::vector<double> gains;
};

std::vector<Setting> settings_of(Recipe recipe, torch::nn::Module& model) {
  std::vector<Setting> settings;
  recipe.adjust([&](const std::string&, Setting& setting) {
    settings.push_back(setting);
  });
  error_of([&] { quantize(model, recipe); }); // It may need a loop.
  return settings;
}

TEST_F(Search, ManyQuantizersTakeOneRunForAllWidths) {
  Parallel model;
  for (int i = 0; i < 36; ++i) {
    model.add(1, std::pow(2, i % 3));
  }
  int64_t total = 0;
  const auto search = [&](const Recipe& third) {
    return model.search(
        {.bits = 5.5,
         .candidates = {width(4), width(5), third},
         .progress = [&](int64_t, int64_t of) { total = of; }});
  };
  // Twice the gain is worth one bit more.
  const std::vector<Setting> found =
      settings_of(search(width(6)).recipe, model);
  for (const auto& [i, bits] : {std::pair(0, 4), {1, 5}, {35, 6}}) {
    EXPECT_EQ(found[i].cfg.num_bits, bits);
  }
  EXPECT_EQ(total, 3 + 36 + 3);
  search(width(6, ", narrow_range: true"));
  EXPECT_EQ(total, 3 + 2 * 36 + 3);
}

TEST_F(Search, FindsTheMixThatEnumerationFinds) {
  const int widths[] = {2, 4, 7};
  for (int seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    Parallel model;
    for (int i = 0; i < 5; ++i) {
      model.add(1 + random() % 3, std::pow(2, random() % 6));
    }
    const double budget = 2.5 + random() % 50 / 10.0;
    const Tensor reference = model.forward();
    double noises[5][3];
    double values = 0;
    for (int i = 0; i < 5; ++i) {
      const Tensor& x = model.inputs[i];
      values += x.numel();
      for (int w = 0; w < 3; ++w) {
        quantize(model, width(widths[w]));
        noises[i][w] = ((model.quantizers[i](x) - x) * model.gains[i])
                           .square()
                           .sum()
                           .item<double>();
      }
    }
    double least = INFINITY;
    double its_bits = 0;
    for (int mix = 0; mix < 243; ++mix) {
      double noise = 0;
      double bits = 0;
      for (int i = 0, rest = mix; i < 5; ++i, rest /= 3) {
        noise += noises[i][rest % 3];
        bits += (widths[rest % 3] + 0.5) * model.inputs[i].numel();
      }
      if (bits <= budget * values && noise < least) {
        least = noise;
        its_bits = bits / values;
      }
    }

    const SearchResult result = model.search(
        {.bits = budget, .candidates = {width(2), width(4), width(7)}});
    EXPECT_DOUBLE_EQ(result.bits, its_bits) << seed;
    result.recipe.save(path("found recipe.yaml"));
    quantize(model, Recipe::load(path("found recipe.yaml")));
    const double noise =
        (model.forward() - reference).square().sum().item<double>();
    EXPECT_NEAR(noise / least, 1, 1e-4) << seed;
    EXPECT_NEAR(
        result.output.sqnr_db,
        10 * std::log10(reference.square().sum().item<double>() / noise),
        1e-3);
  }
}

TEST_F(Search, IsNeverWorseThanOneCandidateForAll) {
  // Equal roundings cancel here, which no single measurement shows.
  Parallel model;
  model.add(1, 1);
  model.add(1, 1);
  const Tensor& x = model.inputs[0];
  const SearchResult result = search_recipe(
      model,
      [&] { return x + model.quantizers[0](x) - model.quantizers[1](x); },
      {.bits = 4,
       .candidates = {width(3), width(4)},
       .logits = false,
       .progress = kQuiet});
  EXPECT_EQ(result.bits, 3.5);
  EXPECT_LT(result.output.max_error, 1e-5);
}

TEST_F(Search, CountsEveryOverhead) {
  Parallel model;
  model.add(2, 1);
  const auto bits = [&](const std::string& cfg,
                        std::optional<int64_t> context = {}) {
    double result = 0;
    warnings_of([&] {
      result = model
                   .search(
                       {.bits = 40,
                        .candidates = {recipe_for_all(cfg)},
                        .context = context})
                   .bits;
    });
    return result;
  };
  const std::string blocks = "block_sizes: {-1: 16, type: dynamic";
  const std::string q4 = "num_bits: 4, " + blocks + ", scale_bits: e5m10}";
  EXPECT_EQ(bits("{num_bits: e4m3}"), 8 + 32.0 / 4096);
  EXPECT_EQ(bits("{num_bits: 4, axis: [1, 3]}"), 4 + 32.0 / 64);
  EXPECT_EQ(bits("{num_bits: 4, " + blocks + "}}"), 6);
  EXPECT_EQ(bits("{num_bits: e3m2, " + blocks + ", scale_bits: e8m0}}"), 6.5);
  EXPECT_EQ(
      bits("{num_bits: e2m1, " + blocks + ", scale_bits: e4m3}}"),
      4.5 + 32.0 / 4096);
  EXPECT_EQ(bits("{" + q4 + ", qscheme: affine}"), 5.25);
  EXPECT_EQ(bits("{" + q4 + ", bias: {-2: null, -4: null}}"), 5.5);
  const std::string window = "{" + q4 + ", keep_first: 1, keep_last: 7}";
  EXPECT_EQ(bits(window), (8 * 32 + 56 * 5) / 64.0);
  EXPECT_EQ(bits(window, 1024), (8 * 32 + 1016 * 5) / 1024.0);
  EXPECT_EQ(bits(window, 8), 32);
  // Up to 7 tokens wait for their block: 48 are rounded, in 6 blocks.
  EXPECT_EQ(
      bits("{num_bits: 4, block_sizes: {-2: 8, type: dynamic}, keep_last: 9}"),
      (16 * 32 + 48 * 4 + 6 * 32) / 64.0);
}

TEST_F(Search, LeavesTheModelAndReportsEachStep) {
  Model model;
  const Tensor x = at::randn({2, 40, 32});
  model.calibrate(Recipe::preset("fp8_kv"), x);
  const Tensor before = model.forward(x);
  const auto run = [&] {
    return at::cat({model.forward(x.slice(1, 0, 39)), model.forward(x)}, 1);
  };
  std::vector<int64_t> steps;
  int64_t total = 0;
  const auto progress = [&](int64_t done, int64_t of) {
    steps.push_back(done);
    total = of;
  };
  SearchResult result;
  EXPECT_EQ(
      warnings_of([&] {
        result = search_recipe(
            model, run, {.bits = 4.6, .context = 4096, .progress = progress});
      }),
      "");
  EXPECT_BITS(model.forward(x), before);
  // Seven candidates, four quantizers, the mix, and four candidates that fit.
  EXPECT_EQ(total, 7 + 7 * 4 + 1 + 4);
  EXPECT_EQ(std::ssize(steps), total);
  EXPECT_EQ(steps.back(), total);
  EXPECT_LE(result.bits, 4.6);

  quantize(model, result.recipe, [&] { run(); });
  EXPECT_EQ(
      compare(model, run).output.kl_divergence.value(),
      result.output.kl_divergence.value());

  model.calibrate(Recipe::preset("fp8_kv"), x);
  int calls = 0;
  const auto fails_later = [&] {
    TORCH_CHECK(++calls < 9, "out of data");
    return run();
  };
  EXPECT_ERROR(
      search_recipe(model, fails_later, {.bits = 20, .progress = kQuiet}),
      "out of data");
  EXPECT_BITS(model.forward(x), before);
}

TEST_F(Search, PaddingDoesNoHarm) {
  Model model;
  const Tensor x = at::randn({2, 8, 32});
  const auto run = [&] {
    const TokenMask mask(at::arange(8) < 5);
    return model.forward(x);
  };
  const SearchResult result = search_recipe(
      model, run, {.bits = 5, .candidates = {width(4)}, .progress = kQuiet});
  const Tensor expected = run().slice(1, 0, 5);
  quantize(model, result.recipe);
  const Tensor error = run().slice(1, 0, 5) - expected;
  EXPECT_NEAR(
      result.output.sqnr_db,
      20 * (expected.norm() / error.norm()).log10().item<double>(),
      1e-3);
}

TEST_F(Search, ShowsProgressByDefault) {
  Parallel model;
  model.add(1, 1);
  testing::internal::CaptureStderr();
  search_recipe(
      model,
      [&] { return model.forward(); },
      {.bits = 5, .candidates = {width(4)}});
  EXPECT_TRUE(contains(
      testing::internal::GetCapturedStderr(), {"step 1 of 4", "step 4 of 4"}));
}

TEST_F(Search, ARotatedKeyBringsItsQuery) {
  Model model;
  const Tensor x = at::randn({2, 9, 32});
  const auto run = [&] { return model.forward(x); };
  const SearchResult result = search_recipe(
      model,
      run,
      {.bits = 5.5,
       .candidates =
           {Recipe::preset("nvfp4_rotate_kv"), Recipe::preset("fp8_qkv")},
       .progress = kQuiet});
  const std::vector<Setting> settings = settings_of(result.recipe, model);
  int rotated = 0;
  for (const size_t q : {0, 3}) {
    EXPECT_FALSE(settings[q].enable);
    EXPECT_EQ(settings[q].cfg.rotate, settings[q + 1].cfg.rotate);
    rotated += settings[q].cfg.rotate.has_value();
  }
  EXPECT_GE(rotated, 1); // Only one quantizer can have 8 bits.
  EXPECT_GT(result.bits, 5);
  EXPECT_GT(result.output.sqnr_db, 25);
}

TEST_F(Search, AtTheCacheTheDefaultsKeepNoTokens) {
  Parallel model;
  model.add(1, 1, Placement::kCache);
  EXPECT_EQ(model.search({.bits = 4.5}).bits, 4.5);
  EXPECT_ERROR(
      model.search({.bits = 20, .candidates = {width(4, ", keep_first: 1")}}),
      "candidate 1",
      "--kv-at=cache");
}

TEST_F(Search, SaysWhatIsWrong) {
  Parallel model;
  model.add(1, 1);
  EXPECT_ERROR(model.search({}), "positive budget");
  EXPECT_ERROR(model.search({.bits = NAN}), "positive budget");
  EXPECT_ERROR(model.search({.bits = 4, .context = 0}), "`context`");
  EXPECT_ERROR(
      model.search({.bits = 2.4, .candidates = {width(2), width(4)}}),
      "takes 2.500");
  const Recipe tied = Recipe::preset("int8_kv").add(
      {.quantizer_name = "*", .shared_scale = "all"});
  EXPECT_ERROR(
      model.search({.bits = 9, .candidates = {width(2), tied}}),
      "candidate 2",
      "shared scale");
  EXPECT_ERROR(
      search_recipe(model, [] { return at::ones({2}); }, {.bits = 4}),
      "reaches no");
  EXPECT_TRUE(contains(
      warnings_of([&] { model.search({.bits = 20}); }), {"token by token"}));

  int calls = 0;
  EXPECT_ERROR(
      search_recipe(
          model, [&] { return model.forward() + ++calls; }, {.bits = 20}),
      "two different outputs",
      "empty cache");

  const TensorQuantizer unused(model, "unused_k_bmm_quantizer");
  SearchResult result;
  EXPECT_TRUE(contains(
      warnings_of([&] {
        result = model.search(
            {.bits = 9, .candidates = {Recipe::preset("int8_kv")}});
      }),
      {"unused_k_bmm_quantizer", "stays off"}));
  quantize(model, result.recipe, [&] { model.forward(); });
  EXPECT_FALSE(unused.is_enabled());
}

TEST_F(Search, RefusesABudgetThatFloatMeets) {
  Parallel model;
  model.add(1, 1);
  model.add(1, 1);
  const auto without = [](const char* name) {
    return width(4).add({.quantizer_name = name, .enable = false});
  };
  EXPECT_ERROR(
      model.search(
          {.bits = 32, .candidates = {without("n0*"), without("n1*")}}),
      "needs no quantization");
}

TEST_F(Search, NamesStayTextInTheFile) {
  Parallel model;
  for (const char* name : {"a*", "ab", "a[b]", "\"q\": #\\\t", "é?"}) {
    model.quantizers.emplace_back(
        model, std::string(name) + "_k_bmm_quantizer");
    model.inputs.push_back(at::randn({8, 32}));
    model.gains.push_back(model.gains.size() % 2 == 1 ? 100 : 1);
  }
  const SearchResult result =
      model.search({.bits = 5, .candidates = {width(2), width(8)}});
  std::vector<int64_t> widths;
  for (const Setting& setting :
       settings_of(Recipe::parse(result.recipe.to_yaml()), model)) {
    widths.push_back(setting.cfg.num_bits);
  }
  EXPECT_EQ(widths, (std::vector<int64_t>{2, 8, 2, 8, 2}));
}

TEST_F(Search, AWrittenRecipeReadsBack) {
  Recipe built;
  built.set_default({.format = Format::kE5M2, .axis = {1, -1}})
      .add(
          {.regex = R"(^(a)\.[kv])",
           .cfg =
               Config{
                   .num_bits = 5,
                   .calibrator =
                       {.method = Calibrator::Method::kMovingAverage,
                        .averaging_constant = 0.3},
                   .qscheme =
                       QScheme{.quant_min = -7, .quant_max = 9, .eps = 1e-9},
                   .pass_through_bwd = false},
           .priority = -3,
           .note = "two\nlines: 'quoted' # and more",
           .shared_scale = "$1"})
      .add({.quantizer_name = "b.q*", .enable = false})
      .add({.op = Op::kLinear, .enable = true, .optional = true})
      .add(
          {.quantizer_name = "b.[kv]*",
           .parent_class = "Attention",
           .preset = "int4_kv"});
  std::vector<Recipe> recipes{built};
  for (const std::string& name : Recipe::preset_names()) {
    recipes.push_back(Recipe::preset(name));
  }
  Model model;
  for (const Recipe& recipe : recipes) {
    recipe.save(path("recipe.yaml"));
    EXPECT_TRUE(read(path("recipe.yaml")).starts_with("version: 1\n"));
    const auto expected = settings_of(recipe, model);
    const auto actual = settings_of(Recipe::load(path("recipe.yaml")), model);
    ASSERT_EQ(actual.size(), 6);
    for (size_t i = 0; i < actual.size(); ++i) {
      const auto fields = [](const Setting& s) {
        return std::tie(s.enable, s.cfg, s.note, s.shared_scale);
      };
      EXPECT_TRUE(fields(actual[i]) == fields(expected[i])) << recipe.to_yaml();
    }
  }
  EXPECT_TRUE(Recipe::parse(Recipe().to_yaml()).rules().empty());
  built.adjust([](const std::string&, Setting&) {});
  EXPECT_ERROR(built.save(path("recipe.yaml")), "callback");
  EXPECT_NO_THROW(Recipe::load(path("recipe.yaml")));
}

} // namespace
} // namespace attnquant::test
