// One method that serves every layer.
#include "support.h"

namespace attnquant::test {
namespace {

/// Each layer's keys are 20 times those of the one before.
struct Whole : torch::nn::Cloneable<Whole> {
  void reset() override {
    q.attach(*this, "q_bmm_quantizer");
    k.attach(*this, "k_bmm_quantizer");
    v.attach(*this, "v_bmm_quantizer");
  }
  Tensor attend(int layer) const {
    const double gain = std::pow(20, layer);
    return q(x / gain).matmul(k(x * gain).mT()).softmax(-1).matmul(v(x));
  }
  Tensor forward(int layers = 2) const {
    Tensor y = torch::zeros_like(x);
    for (int i = 0; i < layers; ++i) {
      const Scope scope("layers." + std::to_string(i));
      y += attend(i);
    }
    return y;
  }
  void calibrate(const std::string& preset = "int8_kv") {
    quantize(*this, Recipe::preset(preset), [&] { forward(); });
  }
  TensorQuantizer named(const std::string& name) const {
    for (const auto& [own, quantizer] : named_quantizers(*this)) {
      if (own == name) {
        return quantizer;
      }
    }
    throw std::runtime_error("there is no " + name);
  }

  Tensor x =
      torch::randn({1, 2, 40, 32}, at::detail::createCPUGenerator(0)) / 4;
  TensorQuantizer q{*this, "q_bmm_quantizer"};
  TensorQuantizer k{*this, "k_bmm_quantizer"};
  TensorQuantizer v{*this, "v_bmm_quantizer"};
};

using Scopes = Test;

TEST_F(Scopes, EachHasItsOwnRange) {
  Whole model;
  EXPECT_EQ(warnings_of([&] { model.calibrate(); }), "");
  const Tensor amax = model.x.abs().max();
  EXPECT_BITS(model.named("layers.0.k_bmm_quantizer").amax(), amax);
  EXPECT_BITS(model.named("layers.1.k_bmm_quantizer").amax(), amax * 20);
  const Tensor alone = Single("{num_bits: 8}", {model.x}).quantizer(model.x);
  const Scope outer("layers");
  const Scope inner("0");
  EXPECT_BITS(model.k(model.x), alone);
  EXPECT_TRUE(decode(model.k, encode(model.k, model.x)).equal(alone));
}

TEST_F(Scopes, CalibrationNamesThemWhereRangesDifferWidely) {
  Whole model;
  const auto warnings = [&](int other_layer) {
    return warnings_of([&] {
      quantize(model, Recipe::preset("int8_kv"), [&] {
        model.attend(0);
        model.attend(other_layer);
      });
    });
  };
  EXPECT_EQ(warnings(0), "");
  EXPECT_TRUE(
      contains(warnings(1), {"in k_bmm_quantizer (from", "attnquant::Scope"}));
  EXPECT_FALSE(contains(warnings(1), {"v_bmm_quantizer"}));
}

TEST_F(Scopes, ACallThatCalibrationDidNotMeetIsSaidSo) {
  Whole model;
  model.forward(4);
  model.calibrate();
  save_state(model, path("state"));
  Whole loaded;
  load_state(loaded, path("state"));
  for (const Whole* each : {&model, &loaded}) {
    EXPECT_ERROR(
        each->forward(3), "layers.2.", "never met the scope 'layers.2'");
    {
      const Scope scope("new");
      EXPECT_ERROR(each->k(each->x), "new.k_bmm_quantizer", "the scope 'new'");
    }
    EXPECT_TRUE(contains(
        warnings_of([&] { each->attend(0); }), {"outside any stays in float"}));
  }
}

TEST_F(Scopes, ARecipeAndItsFileReachLaterOnes) {
  Whole model;
  const Tensor exact = Whole().forward();
  quantize(model, Recipe::preset("int8_per_token_kv"));
  save_state(model, path("state"));
  const Tensor rounded = model.forward();
  EXPECT_FALSE(rounded.equal(exact));
  Whole loaded;
  load_state(loaded, path("state"));
  EXPECT_BITS(loaded.forward(), rounded);
  reset_quantizers(loaded);
  EXPECT_BITS(loaded.forward(3), Whole().forward(3));
}

TEST_F(Scopes, ARuleMayNameOneBeforeItAppears) {
  for (const std::string preset : {"int8_kv", "int8_per_token_kv"}) {
    Whole model;
    const auto run = [&] { return model.forward(); };
    const auto recipe = [&](const std::string& pattern) {
      return Recipe::parse(
          "quant_cfg: [{quantizer_name: '" + pattern + "', preset: " + preset +
          "}]");
    };
    if (preset == "int8_kv") {
      EXPECT_ERROR(
          quantize(model, recipe("layer.1.*"), run), "enables no quantizer");
      EXPECT_EQ(
          warnings_of([&] { quantize(model, recipe("layers.1.*"), run); }), "");
    } else {
      EXPECT_TRUE(contains(
          warnings_of([&] { quantize(model, recipe("layers.1.*")); }),
          {"until a Scope"}));
    }
    const Comparison result = compare(model, run);
    ASSERT_EQ(result.quantizers.size(), 2);
    EXPECT_TRUE(result.quantizers[0].name.starts_with("layers.1."));
  }
}

TEST_F(Scopes, FilesAndClonesKeepThem) {
  Whole model;
  model.calibrate("int4_kv");
  const Tensor rounded = model.forward();
  save_state(model, path("state"));
  Whole loaded, prefill;
  loaded.forward(3);
  EXPECT_EQ(warnings_of([&] { load_state(loaded, path("state")); }), "");
  EXPECT_BITS(loaded.forward(), rounded);
  EXPECT_ERROR(loaded.forward(3), "the scope 'layers.2'");
  load_scales(prefill, path("state"));
  EXPECT_BITS(prefill.forward(), rounded);

  const auto clone = std::dynamic_pointer_cast<Whole>(model.clone());
  reset_quantizers(model);
  EXPECT_BITS(clone->forward(), rounded);
  EXPECT_ERROR(clone->forward(3), "the scope 'layers.2'");
}

TEST_F(Scopes, AFailedCalibrationLeavesNoneOn) {
  Whole model;
  EXPECT_ERROR(
      quantize(
          model,
          Recipe::preset("int8_kv"),
          [&] {
            model.forward();
            TORCH_CHECK(false, "no more data");
          }),
      "no more data");
  EXPECT_BITS(model.forward(), Whole().forward());
  EXPECT_ERROR(
      quantize(model, Recipe::preset("int8_kv"), [] {}), "never reached");
  EXPECT_ERROR(const Scope scope(""), "1 to 256 characters");
}

TEST_F(Scopes, CompareAndTheSearchMeasureEach) {
  Whole model;
  const auto run = [&] { return model.forward(); };
  quantize(model, Recipe::preset("int8_per_token_kv"));
  Comparison result;
  EXPECT_EQ(warnings_of([&] { result = compare(model, run); }), "");
  EXPECT_EQ(result.quantizers.size(), 4);
  EXPECT_FLOAT_EQ(
      result.output.max_error,
      (run() - Whole().forward()).abs().max().item<float>());

  Whole searched;
  const auto candidate = [](int bits) {
    return Recipe::preset("int8_kv").adjust(
        [=](const std::string&, Setting& s) { s.cfg.num_bits = bits; });
  };
  const SearchResult found = search_recipe(
      searched,
      [&] { return searched.forward(); },
      {.bits = 7.1,
       .candidates = {candidate(4), candidate(8)},
       .progress = [](int64_t, int64_t) {}});
  EXPECT_TRUE(contains(found.recipe.to_yaml(), {"layers.", "num_bits: 4"}));
  EXPECT_BITS(searched.forward(), Whole().forward());
}

TEST_F(Scopes, AnEmptyCacheJoinsOne) {
  Whole model;
  std::vector<KvCache> caches(2, KvCache(model.k, model.v));
  const auto fill = [&] {
    for (int i = 0; i < 2; ++i) {
      const Scope scope("layers." + std::to_string(i));
      caches[i].clear();
      caches[i].append(model.x * std::pow(20, i), model.x);
    }
  };
  quantize(model, Recipe::preset("int8_kv"), fill);
  fill();
  EXPECT_TRUE(
      caches[0].keys().equal(
          Single("{num_bits: 8}", {model.x}).quantizer(model.x)));
  EXPECT_EQ(cache_usage(model).bytes, caches[0].nbytes() + caches[1].nbytes());
}

TEST_F(Scopes, TheyBelongToTheirThread) {
  Whole model;
  model.calibrate();
  const Scope scope("unknown");
  std::thread([&] {
    EXPECT_EQ(error_of([&] { model.forward(); }), "");
  }).join();
}

} // namespace
} // namespace attnquant::test
