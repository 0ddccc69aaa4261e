// What a KvCache holds, and how it follows its quantizers.
#include "cache_support.h"

namespace attnquant::test {
namespace {

class Cache : public CacheTest {
 protected:
  const Tensor k = like_keys({2, 2, 60, 64});
  const Tensor v = like_keys({2, 2, 60, 64});
  const Tensor q = torch::randn({2, 4, 1, 64});
};

/// What `compare` counts for one tensor as both keys and values.
double reported_bytes(const Site& site, const Tensor& x) {
  double bits = 0;
  warnings_of([&] {
    bits = compare(site, [&] { return site.k(x) + site.v(x); }).bits_per_value;
  });
  return bits * 2 * static_cast<double>(x.numel()) / 8;
}

TEST_F(Cache, BytesAgreeWithCompare) {
  const Tensor x = like_keys({1, 2, 700, 128});
  for (const std::string& setting : storable_settings()) {
    const Site site(setting, x, x);
    KvCache cache = site.cache();
    for (const int64_t tokens : {33, 130, 700}) {
      const Tensor next = x.slice(2, cache.size(), tokens);
      append_in_steps(cache, next, next, {next.size(2) - 20});
      const double share = static_cast<double>(cache.nbytes()) /
                           reported_bytes(site, x.slice(2, 0, tokens));
      EXPECT_TRUE(share >= 1 && share <= 1.125)
          << setting << " at " << tokens << ": " << share;
    }
  }
}

TEST_F(Cache, SpareRoomStaysSmallAndOldPagesStayPut) {
  const Tensor token = k.slice(2, 0, 1);
  const Site site("{num_bits: 2, constant_amax: 3}", k, v);
  const int64_t each = 2 * token.numel() / 4;
  const int64_t scales = 2 * sizeof(float);
  KvCache cache = site.cache();
  const auto is_tight = [&] {
    return (cache.nbytes() - scales) * 8 <= cache.size() * each * 9;
  };
  for (int64_t t = 0; t < 3000; ++t) {
    cache.append(token, token);
    ASSERT_TRUE(is_tight()) << t;
  }
  for (const int64_t tokens : {2990, 2000, 100, 3}) {
    cache.crop(tokens);
    EXPECT_TRUE(is_tight()) << tokens;
    EXPECT_TRUE(cache.keys().equal(site.k(token).expand({-1, -1, tokens, -1})));
  }
  cache.clear();
  EXPECT_EQ(cache.nbytes(), 0);
  EXPECT_EQ(cache.keys().numel(), 0);

  cache.reserve(500);
  for (int64_t t = 0; t < 500; ++t) {
    cache.append(token, token);
    ASSERT_EQ(cache.nbytes(), 500 * each + scales);
  }
}

TEST_F(Cache, SaysWhatItCannotStore) {
  const auto fill = [&](const std::string& cfg) {
    Site(cfg, k, v).cache().append(k, v);
  };
  EXPECT_ERROR(fill("{num_bits: 16}"), "k_bmm_quantizer", "up to 8 bits");
  EXPECT_ERROR(fill("{type: dynamic}"), "cannot span tokens", "{-1: null}");
  EXPECT_ERROR(fill("{axis: 2, type: dynamic}"), "heads or the batch");
  EXPECT_ERROR(
      fill("{block_sizes: {-2: 32, type: dynamic}, keep_last: 1}"),
      "cannot span tokens");
  EXPECT_ERROR(
      fill(
          "{num_bits: e2m1, type: dynamic, block_sizes: {-1: 16, scale_bits: "
          "e4m3}}"),
      "cannot span tokens");
  EXPECT_ERROR(
      {
        Site site;
        quantize(site, recipe_for_all("{axis: 4, type: dynamic}"));
        site.cache().append(k, v);
      },
      "axis 4",
      "of 4 axes");
  EXPECT_ERROR(fill("{block_sizes: {-1: 32}}"), "fits one shape");
  EXPECT_ERROR(fill("{axis: 0}"), "fits one shape");
  EXPECT_ERROR(fill("{bias: {-2: null}}"), "fits one shape");
  EXPECT_ERROR(fill("{bias: {-1: null, type: dynamic}}"), "dynamic bias");
}

TEST_F(Cache, BadInputChangesNothing) {
  const Site site("{unsigned: true, keep_last: 2}", k.abs(), v.abs());
  KvCache cache = site.cache();
  EXPECT_ERROR(cache.attend(q), "empty");
  cache.append(k.abs(), v.abs());
  const Tensor before = cache.attend(q);
  EXPECT_ERROR(cache.append(k.abs(), v), "v_bmm_quantizer", "negative");
  EXPECT_ERROR(cache.append(k[0], v[0]), "k must be", "[2, 60, 64]");
  EXPECT_ERROR(cache.append(k, {}), "v is undefined");
  EXPECT_ERROR(cache.append(k, v.slice(2, 1)), "only in their channels");
  EXPECT_ERROR(
      cache.append(k.slice(0, 1), v.slice(0, 1)),
      "[1, 2, 60, 64]",
      "holds [2, 2, 60, 64]");
  EXPECT_ERROR(cache.append(k.to(at::kHalf), v), "Half", "Float");
  EXPECT_ERROR(cache.attend(q.slice(1, 1)), "multiple of their heads");
  EXPECT_ERROR(
      cache.attend(q, {.mask = torch::ones(59)}), "[59]", "[2, 4, 1, 60]");
  EXPECT_ERROR(
      cache.attend(q, {.mask = torch::ones(60, at::kLong)}),
      "boolean or floats");
  EXPECT_ERROR(cache.select(torch::tensor({0, 2})), "outside the batch of 2");
  EXPECT_ERROR(cache.select(torch::ones(2)), "int64");
  EXPECT_ERROR(cache.crop(-1), "to keep");
  EXPECT_ERROR(cache.reserve(int64_t{1} << 40), "reserved");
  EXPECT_ERROR(site.cache({.window = 0}), "a window");
  {
    const TokenMask mask(torch::ones(7));
    EXPECT_ERROR(cache.append(k.abs(), v.abs()), "token mask");
  }
  cache.append(k.slice(2, 0, 0), v.slice(2, 0, 0));
  EXPECT_BITS(cache.attend(q), before);
}

TEST_F(Cache, PaddingNeverUsesUpExactTokens) {
  const Site site("int4_kv", k, v);
  // Padding on the left, and on the right and within.
  const Tensor is_real = torch::ones({2, 60}, at::kBool);
  is_real[0].slice(0, 0, 25).zero_();
  is_real[1].slice(0, 45).zero_();
  is_real[1][40] = false;
  for (const int64_t tokens : {10, 28, 60}) {
    const Tensor mask = is_real.slice(1, 0, tokens);
    const Tensor keys = k.slice(2, 0, tokens);
    KvCache cache = site.cache();
    append_in_steps(cache, keys, keys, {7}, mask);
    Tensor rounded;
    {
      const TokenMask scope(mask);
      rounded = site.k(keys);
    }
    EXPECT_TRUE(cache.keys().equal(rounded)) << tokens;
    for (int64_t b = 0; b < 2; ++b) {
      const Tensor real = mask[b].nonzero().flatten();
      const auto alone = [&](const Tensor& x) {
        return x.slice(0, b, b + 1).index_select(2, real);
      };
      EXPECT_TRUE(alone(rounded).equal(site.k(alone(keys)))) << tokens;
    }
    EXPECT_LT(
        attention_error(cache, q, {.mask = mask.view({2, 1, 1, -1})}), 1e-3);
  }

  KvCache whole_mask = site.cache();
  for (const auto& [begin, end] : {std::pair(0, 30), std::pair(30, 60)}) {
    const TokenMask scope(is_real.slice(1, 0, end));
    whole_mask.append(k.slice(2, begin, end), v.slice(2, begin, end));
  }
  const TokenMask scope(is_real);
  EXPECT_TRUE(whole_mask.values().equal(site.v(v)));
}

TEST_F(Cache, PaddingSparesExactTokensAlsoWhereScalesSpanTokens) {
  const Site site("{type: dynamic, keep_first: 1, keep_last: 2}", k, v);
  const Tensor x =
      torch::tensor({0.1f, 900.0f, 1.0f, 0.3f, 800.0f, 700.0f, 0.1f})
          .view({1, 1, 7, 1});
  const TokenMask mask(torch::tensor({0, 1, 1, 1, 1, 1, 0}));
  const Tensor is_exact = (site.k(x) == x).flatten();
  EXPECT_TRUE(
      is_exact.equal(torch::tensor({0, 1, 1, 0, 1, 1, 0}).to(at::kBool)));
  EXPECT_NEAR(site.k(x).flatten()[3].item<float>(), 38.0 / 127, 1e-6);
  // A program that keeps a prompt's mask alive while it decodes goes on
  // running.
  EXPECT_TRUE(site.k(k).slice(2, -2).equal(k.slice(2, -2)));
}

TEST_F(Cache, BeamsCopiesAndMoves) {
  const Site site("int4_kv", k, v);
  KvCache cache = site.cache();
  append_in_steps(cache, k.slice(2, 0, 50), v.slice(2, 0, 50), {30});
  const KvCache copy = cache;
  const Tensor beams = torch::tensor({1, 1, 0});
  cache.select(beams);
  const Tensor later = like_keys({3, 2, 7, 64});
  cache.append(later, later);
  EXPECT_TRUE(cache.keys().equal(site.k(
      torch::cat({k.slice(2, 0, 50).index_select(0, beams), later}, 2))));
  EXPECT_LT(attention_error(cache, q.index_select(0, beams)), 1e-3);

  cache = copy;
  cache.crop(40);
  cache.append(v.slice(2, 0, 10), k.slice(2, 0, 10));
  EXPECT_TRUE(copy.values().equal(site.v(v.slice(2, 0, 50))));
  const KvCache moved = std::move(cache);
  EXPECT_EQ(moved.size(), 50);
  // NOLINTNEXTLINE(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  EXPECT_ERROR(cache.size(), "moved from");
  EXPECT_EQ(cache_usage(site).bytes, copy.nbytes() + moved.nbytes());
}

TEST_F(Cache, ATokenThatWasRoundedStaysRounded) {
  const Site site("int4_kv", k, v);
  KvCache cache = site.cache();
  cache.append(k.slice(2, 0, 40), v.slice(2, 0, 40));
  const Tensor before = cache.keys();
  cache.crop(34);
  EXPECT_TRUE(cache.keys().equal(before.slice(2, 0, 34)));
  cache.append(k.slice(2, 34, 37), v.slice(2, 34, 37));
  EXPECT_TRUE(cache.keys().equal(before.slice(2, 0, 37)));
  append_in_steps(cache, k.slice(2, 37, 42), v.slice(2, 37, 42), {});
  EXPECT_TRUE(cache.keys().equal(site.k(k.slice(2, 0, 42))));
  cache.crop(1000);
  EXPECT_EQ(cache.size(), 42);
}

TEST_F(Cache, AWindowKeepsTheLatestInBoundedMemory) {
  const Tensor x = like_keys({1, 2, 400, 64});
  const Site site("int4_kv", x, x);
  const Site off;
  for (const int64_t window : {1, 5, 100}) {
    KvCache cache = site.cache({.window = window});
    KvCache floats = off.cache({.window = window});
    int64_t end = 0;
    for (const int64_t step : {3, 1, 120, 1, 1, 30, 1, 243}) {
      const Tensor next = x.slice(2, end, end + step);
      end += step;
      cache.append(next, next);
      floats.append(next, next);
      EXPECT_EQ(cache.size(), std::min(window, end));
      EXPECT_TRUE(
          cache.keys().equal(site.k(x.slice(2, 0, end)).slice(2, -window)));
      EXPECT_TRUE(floats.keys().equal(x.slice(2, 0, end).slice(2, -window)));
      EXPECT_LE(floats.nbytes() * 8, cache_usage(off).float_bytes * 9);
      EXPECT_LT(attention_error(cache, q.slice(0, 0, 1)), 1e-3);
    }
  }
}

TEST_F(Cache, ALongWindowMovesOnByPages) {
  constexpr int64_t kWindow = 2100;
  const Tensor x = like_keys({1, 1, 5000, 16});
  const Site site("{keep_last: 100000}", x, x);
  const Site off;
  KvCache exact = site.cache({.window = kWindow});
  KvCache floats = off.cache({.window = kWindow});
  int64_t end = 0;
  const auto append = [&](int64_t tokens) {
    const TokenMask all_held(
        torch::ones(
            std::min(floats.size() + tokens, std::max(kWindow, tokens))));
    for (KvCache* cache : {&exact, &floats}) {
      cache->append(
          x.slice(2, end, end + tokens), x.slice(2, end, end + tokens));
    }
    end += tokens;
    ASSERT_LE(floats.nbytes() * 8, cache_usage(off).float_bytes * 9) << end;
  };
  for (const int64_t tokens : {5, 1000, 2500, 300}) {
    append(tokens);
    for (int i = 0; i < 150; ++i) {
      append(1);
    }
    EXPECT_TRUE(floats.keys().equal(x.slice(2, 0, end).slice(2, -kWindow)));
  }
  EXPECT_TRUE(exact.keys().equal(floats.keys()));
  EXPECT_LT(exact.nbytes(), 3 * floats.nbytes() / 2);
  floats.crop(1000);
  EXPECT_LT(attention_error(floats, x.slice(2, 0, 3)), 1e-3);
  EXPECT_TRUE(floats.keys().equal(x.narrow(2, end - kWindow, 1000)));
}

TEST_F(Cache, CalibratesOneTokenAtATime) {
  k.select(2, 0).fill_(100);
  const Tensor is_real = torch::ones({2, 60});
  is_real.slice(1, 30, 33).zero_();
  k.slice(2, 30, 33).fill_(-100);
  const Tensor counted = torch::cat({k.slice(2, 1, 30), k.slice(2, 33)}, 2);
  Site site;
  const auto calibrate = [&](const std::string& cfg,
                             const std::vector<int64_t>& steps) {
    quantize(
        site,
        Recipe::parse("quant_cfg: [{regex: k_bmm, cfg: " + cfg + "}]"),
        [&] {
          KvCache cache = site.cache();
          append_in_steps(cache, k, v, steps, is_real);
          EXPECT_BITS(cache.keys(), k);
        });
  };
  calibrate("{keep_first: 1, keep_last: 4}", {});
  EXPECT_BITS(site.k.amax(), counted.abs().max());
  // A prompt weighs as much as its tokens.
  for (const int64_t prompt : {1, 50}) {
    calibrate("{keep_first: 1, bias: {-2: null, -4: null}}", {prompt});
    EXPECT_LT(
        relative_error(
            site.k.bias(), counted.mean(at::IntArrayRef{0, 2}, true)),
        1e-5);
  }
}

TEST_F(Cache, FloatsAreEncodedAtTheirFirstUseUnderARecipe) {
  Site site;
  const Tensor is_real =
      torch::arange(60).expand({2, 60}) >= torch::tensor({{5}, {0}});
  KvCache prompt = site.cache();
  append_in_steps(prompt, k, v, {40}, is_real);
  const int64_t float_bytes = prompt.nbytes();
  std::vector<KvCache> trials;
  for (const char* preset : {"int4_kv", "nvfp4_rotate_kv", "int8_kv"}) {
    // Its tokens count for the calibration although they came before it.
    quantize(site, Recipe::preset(preset), [&] { KvCache(prompt).attend(q); });
    const KvCache& trial = trials.emplace_back(prompt);
    EXPECT_LT(attention_error(trial, q), 1e-3);
    EXPECT_LT(trial.nbytes(), float_bytes / 2);
    const TokenMask mask(is_real);
    EXPECT_TRUE(trial.keys().equal(site.k(k))) << preset;
  }
  EXPECT_EQ(prompt.nbytes(), float_bytes);

  EXPECT_ERROR(trials[0].attend(q), "k_bmm_quantizer", "another recipe");
  const Tensor expected = trials[2].attend(q);
  save_state(site, path("state"));
  reset_quantizers(site);
  EXPECT_ERROR(trials[2].append(k, v), "another recipe");
  load_state(site, path("state"));
  EXPECT_BITS(trials[2].attend(q), expected);
  quantize(
      site, Recipe::preset("int8_kv"), [&] { site.cache().append(2 * k, v); });
  EXPECT_ERROR(trials[2].keys(), "another recipe");
  trials[2].clear();
  trials[2].append(k, v);
  EXPECT_TRUE(trials[2].keys().equal(site.k(k)));
}

TEST_F(Cache, KeysMayBeOnWhileValuesAreOff) {
  Site site;
  quantize(
      site, Recipe::parse("quant_cfg: [{regex: k_bmm, preset: int4_kv}]"), [&] {
        site.k(k);
      });
  KvCache cache = site.cache();
  append_in_steps(cache, k, v, {50});
  cache.attend(q);
  const CacheUsage usage = cache_usage(site);
  EXPECT_EQ(usage.bytes, cache.nbytes());
  EXPECT_EQ(usage.float_bytes, k.nbytes() + v.nbytes());
  EXPECT_EQ(usage.fused_calls, 1);
  EXPECT_EQ(usage.decoded_calls, 0);
  EXPECT_BITS(cache.values(), v);
  EXPECT_LT(attention_error(cache, q), 1e-3);
  EXPECT_EQ(cache_usage(site).decoded_calls, 1);
  EXPECT_TRUE(contains(
      (std::ostringstream() << cache_usage(site)).str(),
      {"k_bmm_quantizer", "v_bmm_quantizer", "1 keys"}));
}

TEST_F(Cache, RotatedKeysMeetRotatedQueriesInEveryMode) {
  Site site;
  const Tensor expected = expected_attention(q, k, v);
  const auto run = [&] {
    KvCache cache = site.cache();
    cache.append(k, v);
    return cache.attend(site.q(q));
  };
  quantize(site, Recipe::preset("nvfp4_rotate_kv"), [&] {
    EXPECT_LT(relative_error(run(), expected), 1e-5);
  });
  EXPECT_LT(relative_error(run(), expected), 0.2);
}

TEST_F(Cache, GradientsPassAsThroughTheQuantizers) {
  const Site site("int4_kv", k, v);
  KvCache codes = site.cache();
  codes.append(k.slice(2, 0, 40), v.slice(2, 0, 40));
  KvCache floats = site.cache();
  const torch::AutoGradMode with_gradient(true);
  const std::vector<Tensor> leaves{
      q.clone().requires_grad_(),
      k.clone().requires_grad_(),
      v.clone().requires_grad_()};
  const auto gradients = [&](const Tensor& y) {
    return torch::autograd::grad({y.square().sum()}, leaves);
  };
  const auto expected = gradients(
      expected_attention(leaves[0], site.k(leaves[1]), site.v(leaves[2])));
  append_in_steps(floats, leaves[1], leaves[2], {50});
  codes.append(leaves[1].slice(2, 40), leaves[2].slice(2, 40));
  EXPECT_GE(floats.nbytes(), k.nbytes() + v.nbytes());
  {
    const torch::NoGradGuard only_looking;
    floats.keys();
  }
  const auto from_floats = gradients(floats.attend(leaves[0]));
  const auto from_codes = gradients(codes.attend(leaves[0]));
  for (size_t i = 0; i < leaves.size(); ++i) {
    const int64_t first = i == 0 ? 0 : 40;
    EXPECT_LT(relative_error(from_floats[i], expected[i]), 1e-4);
    EXPECT_LT(
        relative_error(
            from_codes[i].slice(2, first), expected[i].slice(2, first)),
        1e-4);
  }
  const torch::NoGradGuard no_gradient;
  floats.append(k.slice(2, 0, 1), v.slice(2, 0, 1));
  codes.append(k.slice(2, 0, 1), v.slice(2, 0, 1));
  EXPECT_LT(relative_error(floats.attend(q), codes.attend(q)), 1e-4);
  EXPECT_LT(floats.nbytes(), k.nbytes());
}

TEST_F(Cache, OutlivesInferenceMode) {
  const Site site("int4_kv", k, v);
  KvCache cache = site.cache();
  KvCache floats = Site().cache();
  for (KvCache* each : {&cache, &floats}) {
    {
      const c10::InferenceMode mode;
      each->reserve(100);
      each->append(k.slice(2, 0, 30).clone(), v.slice(2, 0, 30));
      each->select(torch::arange(2));
    }
    each->crop(29);
    each->append(k.slice(2, 29), v.slice(2, 29));
  }
  EXPECT_TRUE(cache.keys().equal(site.k(k)));
  EXPECT_BITS(floats.keys(), k);
}

TEST_F(Cache, CompareAndTheSearchSeeTheWholeCache) {
  Site site;
  KvCache cache = site.cache();
  const auto decode = [&](bool at_product) {
    std::vector<Tensor> outputs;
    for (int64_t t = 0; t < 60; ++t) {
      if (at_product) {
        outputs.push_back(
            expected_attention(
                q, site.k(k.slice(2, 0, t + 1)), site.v(v.slice(2, 0, t + 1)))
                .to(at::kFloat));
      } else {
        cache.append(k.slice(2, t, t + 1), v.slice(2, t, t + 1));
        outputs.push_back(cache.attend(q));
      }
    }
    return torch::cat(outputs, 2);
  };
  const auto run = [&] {
    cache.clear();
    return decode(false);
  };
  quantize(site, Recipe::preset("int4_kv"), run);
  const Comparison expected = compare(site, [&] { return decode(true); });
  Comparison actual;
  EXPECT_EQ(warnings_of([&] { actual = compare(site, run); }), "");
  EXPECT_EQ(actual.context, 60);
  EXPECT_EQ(actual.bits_per_value, expected.bits_per_value);
  EXPECT_NEAR(actual.output.sqnr_db, expected.output.sqnr_db, 0.01);
  EXPECT_NEAR(
      actual.quantizers.at(0).sqnr_db, expected.quantizers.at(0).sqnr_db, 1);
  EXPECT_TRUE(actual.quantizers.at(0).file.ends_with("cache_test.cpp"));

  cache.clear();
  EXPECT_TRUE(contains(
      warnings_of([&] {
        compare(site, [&] {
          cache.append(k, v);
          return cache.attend(q);
        });
      }),
      {"other data"}));

  SearchResult found;
  EXPECT_EQ(
      warnings_of([&] {
        found = search_recipe(
            site,
            run,
            {.bits = 3.3, .context = 1024, .progress = [](int64_t, int64_t) {
             }});
      }),
      "");
  quantize(site, found.recipe, run);
  const Tensor full = like_keys({1, 2, 1024, 64});
  cache.clear();
  cache.append(full, full);
  const double bits = 4.0 * static_cast<double>(cache.nbytes()) /
                      static_cast<double>(full.numel());
  EXPECT_TRUE(
      found.bits <= 3.3 && bits >= found.bits && bits <= 1.125 * found.bits)
      << bits;
}

} // namespace
} // namespace attnquant::test
