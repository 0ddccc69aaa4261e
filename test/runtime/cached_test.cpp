// Which bits and errors are reported together, on an encoder-decoder.
#include "packed_support.h"

#include <nlohmann/json.hpp>

namespace attnquant::test {
namespace {

using nlohmann::json;

constexpr int64_t kSteps = 24;

struct Attend : torch::nn::Module {
  Tensor forward(const Tensor& queries, const Tensor& memory) {
    return at::scaled_dot_product_attention(q(queries), k(memory), v(memory));
  }

  TensorQuantizer q{*this, "q_bmm_quantizer"};
  TensorQuantizer k{*this, "k_bmm_quantizer"};
  TensorQuantizer v{*this, "v_bmm_quantizer"};
};

struct Translator : torch::nn::Module {
  Translator() {
    const auto add = [&](const std::string& name) {
      return register_module(name, std::make_shared<torch::nn::Module>())
          ->register_module("0", std::make_shared<torch::nn::Module>());
    };
    add("encoder")->register_module("self_attn", encoder);
    const auto layer = add("decoder");
    layer->register_module("self_attn", self);
    layer->register_module("cross_attn", cross);
  }

  /// Sources of several lengths, and a cache that grows by `cat`.
  Tensor translate(int64_t steps = kSteps) const {
    std::vector<Tensor> outputs;
    for (const Tensor& source : sources) {
      const Tensor memory = encoder->forward(source, source);
      for (int64_t t = 1; t <= steps; ++t) {
        outputs.push_back(cross->forward(
            self->forward(target.narrow(2, t - 1, 1), target.narrow(2, 0, t)),
            memory));
      }
    }
    return torch::cat(outputs, 2);
  }

  std::shared_ptr<Attend> encoder = std::make_shared<Attend>();
  std::shared_ptr<Attend> self = std::make_shared<Attend>();
  std::shared_ptr<Attend> cross = std::make_shared<Attend>();
  Tensor target = torch::randn({1, 2, kSteps, 64});
  std::vector<Tensor> sources{
      torch::randn({1, 2, 30, 64}),
      torch::randn({1, 2, 31, 64}),
      torch::randn({1, 2, 32, 64})};
};

std::string printed(const Comparison& comparison) {
  std::ostringstream stream;
  stream << comparison;
  return stream.str();
}

class Cached : public Test {
 protected:
  void apply(const std::string& rules) {
    quantize(model, Recipe::parse("quant_cfg: [" + rules + "]"), run);
  }

  /// q, k and v of the encoder, the decoder and its cross-attention.
  std::string enabled() const {
    std::string flags;
    for (const auto& site : {model.encoder, model.self, model.cross}) {
      for (const TensorQuantizer& quantizer : {site->q, site->k, site->v}) {
        flags += quantizer.is_enabled() ? '+' : '-';
      }
    }
    return flags;
  }

  SearchResult search(SearchOptions options) {
    options.logits = false;
    options.progress = [](int64_t, int64_t) {};
    return search_recipe(model, run, options);
  }

  Translator model;
  const std::function<Tensor()> run = [this] { return model.translate(); };
};

TEST_F(Cached, AnEncoderIsNoCacheThoughItsClassHasOne) {
  torch::nn::Module shared;
  const auto add = [&](const char* name) {
    return shared.register_module(name, std::make_shared<PackedSite>());
  };
  const std::array sites{add("encoder"), add("self"), add("cross")};
  const Tensor source = torch::randn({1, 2, 40, 64});
  const Tensor token = source.slice(2, 0, 1);
  const auto translate = [&] {
    const auto& [encoder, self, cross] = sites;
    Tensor y = encoder->q(source) + encoder->k(source) + encoder->v(source);
    y = y + cross->k(source) + cross->v(source);
    for (const Tensor& x : {source, token, token}) {
      y = y + self->q(x) + self->k(x) + self->v(x) + cross->q(x);
    }
    return y;
  };
  const torch::NoGradGuard no_gradient;
  quantize(
      shared,
      Recipe::parse("quant_cfg: [{cached: true, preset: int8_per_token_kv}]"),
      translate);
  EXPECT_FALSE(sites[0]->k.is_enabled());
  EXPECT_TRUE(sites[1]->k.is_enabled() && sites[2]->v.is_enabled());
  EXPECT_EQ(compare(shared, translate).measured_bits_per_value, 8.5);
}

TEST_F(Cached, EveryPresetCanBeTurnedOffAgainAndSearchedInPart) {
  for (const std::string& preset : Recipe::preset_names()) {
    apply(
        "{quantizer_name: '*', preset: " + preset +
        "}, {quantizer_name: 'encoder.*', enable: false}");
    EXPECT_EQ(enabled().substr(0, 3), "---") << preset;
  }
  warnings_of([&] { EXPECT_LE(search({.bits = 4, .context = 4096}).bits, 4); });
}

TEST_F(Cached, AnErrorStandsBesideTheBitsOfItsOwnRun) {
  quantize(model, Recipe::preset("int4_kv"), run);
  const auto short_run = [&] { return model.translate(12); };
  const Comparison plain = compare(model, short_run);
  const Comparison projected = compare(model, short_run, {.context = 4096});
  ASSERT_GT(plain.bits_per_value, 20);
  EXPECT_EQ(plain.measured_bits_per_value, plain.bits_per_value);
  EXPECT_EQ(projected.measured_bits_per_value, plain.bits_per_value);
  EXPECT_EQ(projected.measured_context, 12);
  EXPECT_NEAR(projected.bits_per_value, 4.31, 0.01);
  EXPECT_EQ(projected.context, 4096);

  projected.save_html(path("page.html"));
  for (const std::string& text :
       {printed(projected), read(path("page.html"))}) {
    EXPECT_TRUE(contains(
        text,
        {"bits at 12 tokens",
         "projection",
         "4096 tokens; no error was measured"}));
  }
  EXPECT_FALSE(contains(printed(plain), {"projection"}));
  const json report = json::parse(projected.to_json());
  EXPECT_EQ(report["is_projection"], true);
  EXPECT_EQ(report["output"]["measured_context"], 12);
  EXPECT_EQ(report["output"]["measured_bits_per_value"], plain.bits_per_value);
  EXPECT_EQ(report["quantizers"], json::parse(plain.to_json())["quantizers"]);
  EXPECT_EQ(json::parse(plain.to_json())["is_projection"], false);
}

TEST_F(Cached, PaddingAndShortSequencesDoNotThinOutTheExactTokens) {
  const Tensor x = torch::randn({1, 2, 512, 64});
  const Single single("{num_bits: 4, constant_amax: 4, keep_last: 10}");
  const auto bits = [](double tokens) { return 10 * 32 + (tokens - 10) * 4; };

  const Comparison padded = compare(single, [&] {
    const TokenMask mask(torch::arange(512) < 12);
    return single.quantizer(x);
  });
  EXPECT_NEAR(padded.measured_bits_per_value, bits(12) / 12, 0.03);
  EXPECT_TRUE(contains(
      printed(padded),
      {"bits at 12 tokens", "projection", "512 tokens; no error"}));

  const Comparison batches = compare(single, 21, [&](int64_t i) {
    return single.quantizer(x.narrow(2, 0, i == 0 ? 512 : 4));
  });
  EXPECT_NEAR(
      batches.measured_bits_per_value, (bits(512) + 80 * 32) / 592, 0.01);

  AttentionImpl site;
  quantize(
      site,
      recipe_for_all(
          "{num_bits: 4, constant_amax: 4, keep_first: 1, keep_last: 9}"));
  std::optional<Comparison> cached;
  warnings_of([&] {
    cached = compare(site, [&] {
      KvCache cache(site.k_bmm_quantizer, site.v_bmm_quantizer);
      {
        const TokenMask mask(torch::arange(512) >= 501);
        cache.append(x, x);
      }
      cache.append(x.narrow(2, 0, 1), x.narrow(2, 0, 1));
      return cache.values();
    });
  });
  EXPECT_EQ(cached.value_or(Comparison()).measured_context, 12);
}

TEST_F(Cached, AtTheCacheEachQuantizerWeighsByWhatItHolds) {
  torch::nn::Module owner;
  const TensorQuantizer self(owner, "k_bmm_quantizer", Placement::kCache);
  const TensorQuantizer cross(
      owner, "cross_k_bmm_quantizer", Placement::kCache);
  quantize(
      owner, Recipe().add({.quantizer_name = "cross*", .preset = "mxfp4_kv"}));
  const Tensor x = torch::randn({1, 2, 50, 64});
  const Comparison c = compare(owner, [&] {
    for (int64_t step = 0; step < 100; ++step) {
      self(x.narrow(2, 0, 1));
    }
    return cross(x);
  });
  EXPECT_DOUBLE_EQ(c.measured_bits_per_value, (100 * 32 + 50 * 4.25) / 150);
  EXPECT_DOUBLE_EQ(c.bits_per_value, c.measured_bits_per_value);
}

TEST_F(Cached, AFullWindowAndReorderedBeamsAreCachesToo) {
  const auto is_cached = [&](const std::function<Tensor(int64_t)>& keys) {
    quantize(
        model,
        Recipe::parse("quant_cfg: [{cached: true, preset: fp8_cast_kv}]"),
        [&] {
          model.translate(2);
          for (int64_t step = 0; step < 3; ++step) {
            model.encoder->k(keys(step));
          }
        });
    return model.encoder->k.is_enabled();
  };
  const Tensor x = torch::randn({8, 2, 20, 64});
  EXPECT_TRUE(is_cached([&](int64_t step) { return x.narrow(2, step, 16); }));
  EXPECT_TRUE(is_cached(
      [&](int64_t step) { return x.roll(step, 0).narrow(2, 0, 2 + step); }));
  EXPECT_FALSE(is_cached([&](int64_t) { return x; }));
  EXPECT_FALSE(is_cached([&](int64_t step) {
    return x.narrow(0, step, 1).narrow(2, 0, 2 + step);
  }));
}

TEST_F(Cached, OnlyACacheCountsInTheBitsUnlessThereIsNone) {
  apply(
      "{regex: 'decoder.0.self_attn.[kv]', cfg: {num_bits: 4, constant_amax: "
      "4}}");
  const Comparison decoded = compare(model, run);
  EXPECT_NEAR(decoded.bits_per_value, 4, 0.02);
  EXPECT_TRUE(contains(printed(decoded), {"leave out 4 k and v quantizers"}));

  const Comparison one_step =
      compare(model, [&] { return model.translate(1); });
  EXPECT_GT(one_step.bits_per_value, 31);
  EXPECT_FALSE(contains(printed(one_step), {"leave out"}));
}

TEST_F(Cached, ARunThatDecodesIsNotToldOtherwise) {
  model.sources.resize(1);
  quantize(model, Recipe::preset("int4_kv"), run);
  const auto one_pass = [&] {
    return model.self->forward(model.target, model.target);
  };
  EXPECT_FALSE(contains(printed(compare(model, run)), {"In one pass"}));
  std::string text;
  warnings_of([&] { text = printed(compare(model, one_pass)); });
  EXPECT_TRUE(contains(text, {"In one pass"}));
  const std::string warnings =
      warnings_of([&] { search({.bits = 5, .context = 512}); });
  EXPECT_TRUE(contains(
      warnings, {"4 of 6 k and v quantizers were not seen to be cached"}));
  EXPECT_FALSE(contains(warnings, {"does not decode"}));
}

TEST_F(Cached, TheChartKeepsSelfAndCrossAttentionApart) {
  quantize(model, Recipe::preset("int8_kv"), run);
  compare(model, run).save_html(path("page.html"));
  EXPECT_TRUE(contains(
      read(path("page.html")),
      {"</i>self_attn k<",
       "</i>cross_attn k<",
       "<title>decoder.0.self_attn.k_bmm_quantizer",
       "<title>decoder.0.cross_attn.k_bmm_quantizer"}));
}

TEST_F(Cached, ARuleSelectsWholeSitesByIt) {
  apply("{cached: true, preset: int8_kv}");
  EXPECT_EQ(enabled(), "----++---");
  apply("{cached: false, regex: q_bmm, cfg: {num_bits: 8}}");
  EXPECT_EQ(enabled(), "+-----+--");
  // Its q is rotated along with k, or this would fail.
  apply("{cached: true, preset: nvfp4_rotate_kv}");

  const Recipe recipe = Recipe::parse(
      Recipe().add({.preset = "int8_per_token_kv", .cached = true}).to_yaml());
  EXPECT_TRUE(contains(
      warnings_of([&] { EXPECT_ERROR(quantize(model, recipe), "enables no"); }),
      {"only if the calibration loop decodes"}));
  EXPECT_TRUE(contains(
      warnings_of([&] {
        quantize(model, Recipe().add({.preset = "mxfp4_kv", .cached = false}));
      }),
      {"no quantizer is known to be cached"}));
  const KvCache cache(model.cross->k, model.cross->v);
  quantize(model, recipe);
  EXPECT_EQ(enabled(), "-------++");
}

TEST_F(Cached, OneQuantizerMayServeSeveralLayers) {
  model.cross = model.self;
  apply("{cached: true, preset: int8_kv}");
  EXPECT_TRUE(model.self->k.is_enabled());
  EXPECT_FALSE(model.encoder->k.is_enabled());
}

TEST_F(Cached, TheSearchSpendsItsBudgetOnTheCache) {
  const SearchResult found = search({.bits = 4.4, .context = 4096});
  quantize(model, found.recipe, run);
  EXPECT_EQ(enabled(), "----++---");
  const Comparison comparison =
      compare(model, run, {.logits = false, .context = 4096});
  EXPECT_DOUBLE_EQ(found.bits, comparison.bits_per_value);
  EXPECT_DOUBLE_EQ(found.measured_bits, comparison.measured_bits_per_value);
  EXPECT_GT(found.measured_bits, 2 * found.bits);

  quantize(
      model,
      search({.bits = 4.4, .context = 4096, .quantizer_name = "*cross*"})
          .recipe,
      run);
  EXPECT_EQ(enabled(), "-------++");
  EXPECT_ERROR(search({.bits = 4, .quantizer_name = "typo*"}), "matches typo*");
}

TEST_F(Cached, TheSearchCallsRunWithoutGradients) {
  bool had_gradients = false;
  search_recipe(
      model,
      [&] {
        had_gradients |= at::GradMode::is_enabled();
        return run();
      },
      {.bits = 5, .context = 512, .progress = [](int64_t, int64_t) {}});
  EXPECT_FALSE(had_gradients);
}

TEST_F(Cached, AnExportCanBeRestricted) {
  quantize(model, Recipe::preset("fp8_kv"), run);
  export_kv_scales(
      model, path("scales"), {.quantizer_name = "decoder.*.self_attn.*"});
  const std::string file = read(path("scales"));
  EXPECT_TRUE(contains(file, {"decoder.0.self_attn.k_proj.k_scale"}));
  EXPECT_FALSE(contains(file, {"encoder"}) || contains(file, {"cross"}));
  EXPECT_ERROR(
      export_kv_scales(model, path("scales"), {.quantizer_name = "x"}),
      "matches x");
}

class Generated : public Test {
 protected:
  Comparison between(
      const Tensor& exact,
      const Tensor& changed,
      const CompareOptions& options = {}) {
    return compare(
        single,
        [&] {
          single.quantizer(x);
          return single.quantizer.is_enabled() ? changed : exact;
        },
        options);
  }

  const Tensor x = torch::randn({4, 8});
  const Single single{"{num_bits: 4}", {x}};
  using Positions = std::vector<std::optional<int64_t>>;
};

TEST_F(Generated, SequencesAreTheSameOrPartSomewhere) {
  const Comparison c = between(
      torch::tensor({{1, 2, 3}, {4, 5, 6}, {7, 8, 9}, {1, 1, 1}}),
      torch::tensor({{1, 2, 3}, {4, 5, 0}, {0, 8, 9}, {1, 2, 1}})
          .to(torch::kInt));
  EXPECT_EQ(c.output.same_sequences, 0.25);
  EXPECT_EQ(c.output.first_differences, (Positions{std::nullopt, 2, 0, 1}));
  EXPECT_TRUE(contains(
      printed(c),
      {"25.00% (1 of 4)", "after 1 tokens at the median, and 0 at"}));
  EXPECT_FALSE(contains(printed(c), {"output SQNR"}));
  const json output = json::parse(c.to_json())["output"];
  EXPECT_EQ(output["first_differences"], json::parse("[null, 2, 0, 1]"));
  EXPECT_TRUE(output["sqnr_db"].is_null());
}

TEST_F(Generated, LengthsMayDiffer) {
  EXPECT_EQ(
      between(torch::tensor({1, 2}), torch::tensor({1, 2, 2}))
          .output.first_differences,
      Positions{2});
  const Tensor exact = torch::tensor({{1, 0}, {4, 5}});
  const Tensor longer = torch::tensor({{1, 0, 0}, {4, 5, 6}});
  EXPECT_ERROR(between(exact, longer), "`padding`");
  EXPECT_EQ(
      between(exact, longer, {.padding = 0}).output.first_differences,
      (Positions{std::nullopt, 2}));
  EXPECT_ERROR(between(exact, exact[0]), "one for each input");
  EXPECT_ERROR(between(exact, x), "tokens each time");
  EXPECT_ERROR(between(exact.narrow(1, 0, 0), exact), "without values");
}

TEST_F(Generated, BatchesAddUpAndAnUnsteadyRunIsWarnedOf) {
  const auto batch = [&](int64_t i) {
    single.quantizer(x);
    return torch::tensor({i * single.quantizer.is_enabled()});
  };
  EXPECT_EQ(compare(single, 4, batch).output.same_sequences, 0.25);
  int64_t calls = 0;
  const auto unsteady = [&] {
    single.quantizer(x);
    return torch::tensor({++calls});
  };
  EXPECT_TRUE(contains(
      warnings_of([&] { compare(single, unsteady); }), {"empty cache"}));
}

} // namespace
} // namespace attnquant::test
