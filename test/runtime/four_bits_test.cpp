// Exact tokens, 16-bit and signed scales, the preset int4_kv, and the
// combinations that are refused.
#include "support.h"

namespace attnquant::test {
namespace {

using FourBits = Test;

const std::string kQ4 =
    "num_bits: 4, block_sizes: {-1: 32, type: dynamic, scale_bits: e5m10, "
    "signed_scale: true}";
const std::string kRotateBack = "rotate: {enable: true, mode: rotate_back}";

Recipe rules(const std::string& list) {
  return Recipe::parse("quant_cfg: [" + list + "]");
}

TEST_F(FourBits, TheLargestMagnitudeTakesTheLowestCode) {
  const Single single("{" + kQ4 + "}");
  const Tensor x = torch::tensor(
      {{4.0f, -3.9f, 1.3f, 0.2f},
       {-2.0f, 2.0f, 0.6f, -0.1f},
       {0.0f, 0.0f, 0.0f, 0.0f},
       {1e-9f, -1e-9f, 0.0f, 0.0f},
       {1e9f, 0.0f, 0.0f, 0.0f}});
  const Tensor expected = torch::tensor(
      {{4.0f, -3.5f, 1.5f, 0.0f},
       {-2.0f, 1.75f, 0.5f, 0.0f},
       {0.0f, 0.0f, 0.0f, 0.0f},
       {0.0f, 0.0f, 0.0f, 0.0f},
       {8 * 65504.0f, 0.0f, 0.0f, 0.0f}});
  on_every_path([&](const PutOnPath& place) {
    EXPECT_TRUE(single.quantizer(place(x)).cpu().equal(expected));
  });
}

TEST_F(FourBits, ValuesAreCodesTimesAFloat16) {
  const Tensor x =
      at::randn({2, 3, 7, 64}) * at::logspace(-6, 3, 7).view({7, 1});
  const Tensor blocks = x.view({-1, 32});
  const Tensor extreme = blocks.gather(1, blocks.abs().argmax(1, true));
  const auto rounded = [&](const Tensor& step) {
    const Tensor half = step.to(at::kHalf).to(at::kFloat);
    return ((blocks * half.reciprocal()).round().clamp(-8, 7) * half)
        .view_as(x);
  };
  const Single with_sign("{" + kQ4 + "}");
  const Single plain(
      "{num_bits: 4, block_sizes: {-1: 32, type: dynamic, scale_bits: e5m10}}");
  on_every_path([&](const PutOnPath& place) {
    EXPECT_BITS(with_sign.quantizer(place(x)), rounded(extreme / -8));
    EXPECT_BITS(plain.quantizer(place(x)), rounded(extreme.abs() / 7));
  });
  const Tensor stored = encode(with_sign.quantizer, x).scale;
  EXPECT_BITS(stored, (extreme / -8).to(at::kHalf).view({2, 3, 7, 2}));
}

TEST_F(FourBits, ExactTokensPassAndSetNoScale) {
  const std::string formats[] = {
      "num_bits: 4, type: dynamic",
      "num_bits: 3, axis: [1, 3], type: dynamic",
      "num_bits: e4m3, type: dynamic, bias: {-2: null, type: dynamic, method: "
      "max_min}",
      kQ4 + ", " + kRotateBack};
  for (const std::string& format : formats) {
    const Single all("{" + format + "}");
    const Single some("{" + format + ", keep_first: 2, keep_last: 3}");
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
      const Tensor x = at::randn({2, 3, 12, 32}).to(dtype);
      x.select(2, 0).mul_(1000);
      x.select(2, 11).mul_(1000);
      const Tensor expected = at::cat(
          {x.slice(2, 0, 2), all.quantizer(x.slice(2, 2, 9)), x.slice(2, 9)},
          2);
      ASSERT_FALSE(expected.equal(x));
      on_every_path([&](const PutOnPath& place) {
        EXPECT_BITS(some.quantizer(place(x)), expected) << format;
      });
      EXPECT_BITS(some.quantizer(x.mT().contiguous(), "...dt"), expected.mT());
      for (const int64_t tokens : {1, 2, 5}) {
        const Tensor few = x.slice(2, 0, tokens);
        EXPECT_BITS(some.quantizer(few), few);
      }
    }
  }
}

TEST_F(FourBits, ExactTokensAreRotatedLikeTheOthers) {
  const std::string fine = "{num_bits: 16, type: dynamic, rotate: true";
  const Tensor x = at::randn({1, 2, 6, 16});
  const Single some(fine + ", keep_first: 1, keep_last: 2}");
  EXPECT_TRUE(
      some.quantizer(x).allclose(Single(fine + "}").quantizer(x), 0, 1e-3));
}

TEST_F(FourBits, ATokenIsRoundedOnceAsTheCacheGrows) {
  const Tensor x = at::randn({1, 2, 40, 32});
  // Keys per channel, in blocks of 8 tokens, and values per token.
  for (const auto& [cfg, step] :
       {std::pair<std::string, int64_t>{
            "num_bits: 4, qscheme: affine, "
            "block_sizes: {-2: 8, type: dynamic, scale_bits: e5m10}",
            8},
        {kQ4, 1}}) {
    const Single single("{" + cfg + ", keep_first: 1, keep_last: 3}");
    const Tensor last = single.quantizer(x);
    for (int64_t tokens = 4; tokens <= 36; ++tokens) {
      const int64_t end = 1 + (tokens - 4) / step * step;
      EXPECT_BITS(
          single.quantizer(x.slice(2, 0, tokens)),
          at::cat({last.slice(2, 0, end), x.slice(2, end, tokens)}, 2))
          << cfg << " " << tokens;
    }
    EXPECT_TRUE((last != x).any(-1).slice(2, 1, 33).all().item<bool>());
  }
}

TEST_F(FourBits, CalibrationSkipsTheFirstTokensButNotTheLatest) {
  const Tensor x = torch::tensor({100.0f, 1.0f, 2.0f, 3.0f}).view({1, 4, 1});
  const std::string cfg = "{keep_first: 1, keep_last: 2";
  EXPECT_EQ(Single(cfg + "}", {x}).quantizer.amax().item<float>(), 3);
  EXPECT_EQ(
      Single(cfg + ", bias: {-2: null}}", {x}).quantizer.bias().item<float>(),
      2);
  EXPECT_ERROR(Single(cfg + "}", {x.slice(1, 0, 1)}), "nothing but padding");
  const TokenMask mask(torch::tensor({1, 1, 1, 0}));
  EXPECT_EQ(Single(cfg + "}", {x}).quantizer.amax().item<float>(), 2);
}

TEST_F(FourBits, ExactTokensAreNeverClipped) {
  const Single single(
      "{constant_amax: 1, pass_through_bwd: false, keep_first: 1, "
      "keep_last: 1}");
  const Tensor x =
      torch::tensor({5.0f, 5.0f, 0.5f, 5.0f}).view({4, 1}).requires_grad_();
  single.quantizer(x).sum().backward();
  EXPECT_BITS(x.grad().flatten(), torch::tensor({1.0f, 0.0f, 1.0f, 1.0f}));
}

TEST_F(FourBits, ThePresetSurvivesOffsetsOutliersAndSinks) {
  const auto keys = [] {
    Tensor k = at::randn({1, 2, 200, 64});
    k.select(3, 5).add_(500);
    k.select(3, 9).mul_(8);
    k.select(2, 0).fill_(-3000);
    return k;
  };
  const Tensor k = keys();
  const auto noise = [&](const Recipe& recipe) {
    AttentionImpl model;
    quantize(model, recipe, [&] {
      model.k_bmm_quantizer(keys());
      model.v_bmm_quantizer(keys());
    });
    return (model.k_bmm_quantizer(k) - k).square().mean().item<float>();
  };
  const auto without = [&](void (*remove)(Config&)) {
    return noise(
        Recipe::preset("int4_kv").adjust(
            [=](const std::string&, Setting& s) { remove(s.cfg); }));
  };
  const float whole = noise(Recipe::preset("int4_kv"));
  EXPECT_LT(whole, 0.02);
  EXPECT_GT(without([](Config& c) { c.bias.reset(); }), 10 * whole);
  EXPECT_GT(without([](Config& c) { c.keep_first = 0; }), 10 * whole);
  EXPECT_GT(without([](Config& c) { c.rotate.reset(); }), 2 * whole);
}

TEST_F(FourBits, AStateFileKeepsTheNewKeys) {
  const Tensor x = at::randn({2, 30, 32});
  Model model;
  model.calibrate(Recipe::preset("int4_kv"), x);
  const Tensor expected = model.forward(x);
  save_state(model, path("state"));
  reset_quantizers(model);
  ASSERT_FALSE(model.forward(x).equal(expected));
  load_state(model, path("state"));
  EXPECT_BITS(model.forward(x), expected);
}

struct AtCache : torch::nn::Module {
  TensorQuantizer k{*this, "k_bmm_quantizer", Placement::kCache};
};

TEST_F(FourBits, ExactTokensNeedTheirPosition) {
  AtCache model;
  for (const std::string key : {"keep_first", "keep_last"}) {
    const std::string cfg = "{type: dynamic, " + key + ": 4}";
    EXPECT_ERROR(
        quantize(model, recipe_for_all(cfg)),
        "k_bmm_quantizer",
        "recipe:1",
        "--kv-at=cache");
    save_state(Single(cfg), path("state"));
    EXPECT_ERROR(load_state(model, path("state")), "--kv-at=cache");
    EXPECT_ERROR(load_scales(model, path("state")), "--kv-at=cache");
    EXPECT_FALSE(model.k.is_enabled());
    EXPECT_ERROR(encode(Single(cfg).quantizer, at::ones({8, 2})), "no codes");
    EXPECT_ERROR(Single(cfg).quantizer(at::ones({8})), "token axis");
  }
  EXPECT_ERROR(
      export_kv_scales(Single("{constant_amax: 1, keep_first: 1}"), path("s")),
      "exact tokens");
}

TEST_F(FourBits, AScaleAcrossNewTokensGetsAWarning) {
  AtCache model;
  const auto warnings = [&](const std::string& cfg) {
    return warnings_of([&] { quantize(model, recipe_for_all(cfg)); });
  };
  EXPECT_TRUE(contains(
      warnings("{block_sizes: {-2: 32, type: dynamic}}"), {"new tokens"}));
  EXPECT_EQ(warnings("{" + kQ4 + "}"), "");
}

TEST_F(FourBits, ARotationMustCancel) {
  Model model;
  const auto apply = [&](const std::string& list) {
    quantize(model, rules(list));
  };
  const auto rule = [](const std::string& name, const std::string& rotation) {
    return "{quantizer_name: '" + name +
           "_bmm_quantizer', cfg: {type: dynamic, " + rotation + "}},";
  };
  const std::string by_4 = "rotate: {enable: true, block_size: 4}";
  const std::string by_8 = "rotate: {enable: true, block_size: 8}";
  EXPECT_ERROR(apply(rule("*k", "rotate: true")), "a.k_bmm", "a.q_bmm");
  EXPECT_ERROR(apply(rule("*q", "rotate: true")), "a.k_bmm", "a.q_bmm");
  EXPECT_ERROR(apply(rule("*k", by_4) + rule("a.q", by_4)), "b.q_bmm");
  EXPECT_ERROR(apply(rule("*k", by_4) + rule("*q", by_8)), "block_size");
  EXPECT_ERROR(apply(rule("*k", by_4) + rule("*q", kRotateBack)), "a.q_bmm");
  EXPECT_ERROR(apply(rule("*v", "rotate: true")), "a.v_bmm", "rotate_back");
  EXPECT_FALSE(model.a->k_bmm_quantizer.is_enabled());

  const Tensor x = at::randn({1, 5, 32});
  const Tensor expected = model.forward(x);
  EXPECT_EQ(
      warnings_of(
          [&] { apply(rule("*[qk]", by_4) + rule("*v", kRotateBack)); }),
      "");
  EXPECT_TRUE(model.forward(x).allclose(expected, 0, 0.05));

  // k takes the block size of q.
  apply(rule("*q", by_4) + rule("*k", "rotate: true"));
  EXPECT_TRUE(model.forward(x).allclose(expected, 0, 0.05));
  EXPECT_EQ(
      warnings_of(
          [&] { apply(rule("*v", "rotate: {enable: true, unpaired: true}")); }),
      "");

  const TensorQuantizer context(*model.a, "context_quantizer");
  EXPECT_EQ(
      warnings_of([&] {
        apply(
            "{regex: 'a.(v_bmm|context)', cfg: {type: dynamic, rotate: true}}");
      }),
      "");
  EXPECT_TRUE(contains(
      warnings_of([] { Single("{type: dynamic, rotate: true}"); }),
      {"no quantizer cancels"}));
}

TEST_F(FourBits, ALayersRotationMustCancel) {
  torch::nn::Module owner;
  const LayerQuantizers up(owner, "up", Layer::kLinear);
  const LayerQuantizers down(owner, "down", Layer::kLinear);
  const LayerQuantizers conv(owner, "conv", Layer::kConv);
  const auto rotate = [&](const std::string& regex) {
    quantize(
        owner,
        rules("{regex: '" + regex + "', cfg: {type: dynamic, rotate: true}}"));
  };
  EXPECT_ERROR(rotate("up.input"), "up.weight_quantizer is not");
  EXPECT_ERROR(rotate("up.weight"), "up.input_quantizer is not");
  EXPECT_ERROR(rotate("up.output"), "no quantizer cancels");
  EXPECT_ERROR(rotate("conv.(input|weight)"), "no quantizer cancels");
  EXPECT_TRUE(contains(
      warnings_of([&] { rotate("up.output|down.weight"); }),
      {"up.output_quantizer", "down.weight_quantizer"}));

  EXPECT_EQ(warnings_of([&] { rotate("up.(input|weight)"); }), "");
  torch::nn::Linear layer(16, 4);
  const Tensor x = at::randn({3, 16});
  EXPECT_TRUE(up(layer)(x).allclose(layer(x), 0, 0.05));
}

TEST_F(FourBits, SixteenBitKeysLoseNothingToTheirOffset) {
  const std::string cfg =
      "{block_sizes: {-1: 64, type: dynamic}, bias: {-2: null}, " +
      kRotateBack + "}";
  for (const at::ScalarType dtype : {at::kBFloat16, at::kHalf}) {
    Tensor x = at::randn({1, 1, 256, 64});
    x.select(3, 7).add_(500);
    x = x.to(dtype);
    const Single single(cfg, {x});
    const Tensor wide = x.to(at::kFloat);
    const Tensor expected = Single(cfg, {wide}).quantizer(wide).to(dtype);
    EXPECT_BITS(single.quantizer(x), expected);
    EXPECT_TRUE(
        decode(single.quantizer, encode(single.quantizer, x)).equal(expected));
  }
}

TEST_F(FourBits, AStateFileWithALoneRotationStillOpens) {
  const Single saved("{type: dynamic, rotate: true}");
  save_state(saved, path("state"));
  AttentionImpl model;
  EXPECT_TRUE(contains(
      warnings_of([&] {
        load_scales(model, path("state"), {.quantizer_name = "k_*"});
      }),
      {"q_bmm_quantizer is not"}));
  EXPECT_TRUE(model.k_bmm_quantizer.is_enabled());
}

TEST_F(FourBits, WrongKeysAreRefused) {
  const std::string with_sign = "block_sizes: {-1: 8, signed_scale: true}";
  EXPECT_ERROR(recipe_for_all("{keep_last: -1}"), "recipe:1", "from 0 to");
  EXPECT_ERROR(recipe_for_all("{keep_first: 1.5}"), "keep_first");
  EXPECT_ERROR(recipe_for_all("{keep_latest: 1}"), "keep_last");
  EXPECT_ERROR(
      recipe_for_all("{keep_last: 1, block_sizes: {-1: 8}}"), "type: dynamic");
  EXPECT_ERROR(recipe_for_all("{" + with_sign + "}"), "type: dynamic");
  EXPECT_ERROR(
      recipe_for_all("{type: dynamic, num_bits: e4m3, " + with_sign + "}"),
      "integer");
  EXPECT_ERROR(recipe_for_all("{num_bits: (4, 3)}"), "[4, 3]");
}

TEST_F(FourBits, ARecipeAtTheCacheMayNameAFifthAxis) {
  torch::nn::Module owner;
  const TensorQuantizer k(owner, "k_bmm_quantizer", Placement::kCache);
  const auto warnings = [&](const std::string& cfg) {
    return warnings_of([&] { quantize(owner, recipe_for_all(cfg)); });
  };
  EXPECT_TRUE(contains(warnings("{axis: 4, type: dynamic}"), {"new tokens"}));
  EXPECT_EQ(warnings("{block_sizes: {4: 8, type: dynamic}}"), "");
  const Tensor x = torch::randn({1, 2, 2, 3, 16});
  EXPECT_BITS(
      k(x), Single("{block_sizes: {-1: 8, type: dynamic}}").quantizer(x));
}

} // namespace
} // namespace attnquant::test
