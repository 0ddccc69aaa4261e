// Gaussian levels, exact tokens in 8 bits, the balance of keys, and the presets
// int3_kv and int2_kv.
#include "packed_support.h"

namespace attnquant::test {
namespace {

using FewBits = CacheTest;

const std::string kTurned =
    "bias: {-2: null, -4: null}, rotate: {enable: true, mode: rotate_back}";

std::string gaussian(int bits, const std::string& more = "") {
  return c10::str(
      "{num_bits: ",
      bits,
      ", levels: gaussian, block_sizes: {-1: 64, type: dynamic}",
      more,
      "}");
}

double squared_error(const Tensor& actual, const Tensor& expected) {
  return std::pow(relative_error(actual, expected), 2);
}

TEST_F(FewBits, LevelsBeatTheBestFixedOnesAndKeepEachLength) {
  const Tensor x =
      at::randn({2000, 64}) * at::logspace(-4, 4, 2000).view({-1, 1});
  const Tensor length = x.norm(2, -1, true);
  // Max (1960) gives these for a known variance. A scale for each block helps.
  for (const auto& [bits, best_fixed] :
       {std::pair(2, 0.1175), {3, 0.03454}, {4, 0.009497}}) {
    const Tensor y = Single(gaussian(bits)).quantizer(x) / length;
    EXPECT_LT(squared_error(y, x / length), best_fixed) << bits;
    EXPECT_GT(squared_error(y, x / length), 0.75 * best_fixed) << bits;
    EXPECT_LT((y.norm(2, -1) - 1).abs().max().item<double>(), 0.02) << bits;
    const Tensor distinct = std::get<0>(y.sort(-1)).diff().ne(0).sum(-1) + 1;
    EXPECT_EQ(distinct.max().item<int64_t>(), 1 << bits);
  }
}

TEST_F(FewBits, ZerosStayZerosAndNanStaysInPlace) {
  const Tensor x = torch::tensor(
      {{0.0f, 0.0f, 0.0f}, {2.0f, -2.0f, 2.0f}, {NAN, 3e38f, -3e38f}});
  const Single single(gaussian(3));
  on_every_path([&](const PutOnPath& place) {
    const Tensor y = single.quantizer(place(x)).cpu();
    EXPECT_TRUE(y.slice(0, 0, 2).allclose(x.slice(0, 0, 2), 1e-6, 0));
    EXPECT_TRUE(y.isfinite().equal(x.isfinite()));
  });
}

TEST_F(FewBits, CompareSeesWhatLevelsClipAndFlush) {
  const Single single(
      "{num_bits: 4, levels: gaussian, block_sizes: {-1: 64, type: dynamic, "
      "scale_bits: e5m10}}");
  const auto error = [&](double size) {
    const Tensor x = at::randn({1, 2, 50, 64}) * size;
    return compare(single, [&] { return single.quantizer(x); }).quantizers[0];
  };
  EXPECT_LT(error(1).clipped + error(1).flushed, 0.005);
  EXPECT_GT(error(1e9).clipped, 0.95);
  EXPECT_EQ(error(1e-7).flushed, 1);
}

TEST_F(FewBits, KeptTokensAreThoseOfInt8PerToken) {
  const Tensor x = like_keys({2, 3, 12, 64});
  const std::string all = ", " + kTurned;
  const Single coarse(gaussian(2, all), {x.slice(2, 2)});
  const Single fine(
      "{block_sizes: {-1: null, type: dynamic}" + all + "}", {x.slice(2, 2)});
  const Single both(
      gaussian(2, all + ", keep_first: 2, keep_last: 3, keep_bits: 8"), {x});
  const Tensor expected = at::cat(
      {fine.quantizer(x.slice(2, 0, 2)),
       coarse.quantizer(x.slice(2, 2, 9)),
       fine.quantizer(x.slice(2, 9))},
      2);
  on_every_path([&](const PutOnPath& place) {
    EXPECT_BITS(both.quantizer(place(x)), expected);
  });
}

/// Each cached head has large keys where its queries are small.
class Balance : public CacheTest {
 protected:
  Recipe recipe(bool balance) const {
    return Recipe::preset("int3_kv").adjust(
        [=](const auto&, Setting& s) { s.cfg.balance &= balance; });
  }
  double score_error(const TensorQuantizer& quantizer) const {
    const auto scores = [&](const Tensor& keys) {
      return q.matmul(keys.repeat_interleave(3, 1).mT());
    };
    return squared_error(scores(quantizer(k)), scores(k));
  }

  const Tensor sizes = at::randn({2, 1, 64}).exp();
  const Tensor k = (at::randn({1, 2, 400, 64}) + 1) * sizes;
  const Tensor q = at::randn({1, 6, 100, 64}) / sizes.repeat_interleave(3, 0);
};

TEST_F(Balance, QueriesReachTheKeysByEveryRoad) {
  Site plain;
  quantize(plain, recipe(false), [&] { plain.cache().append(k, k); });
  const double unbalanced = score_error(plain.k);
  const auto by_quantizer = [&](Site& site) {
    site.k(k);
    site.v(k);
    site.q(q.transpose(1, 2), "bthd");
  };
  const std::function<void(Site&)> roads[] = {
      by_quantizer,
      [&](Site& site) {
        KvCache cache = site.cache();
        cache.append(k, k);
        cache.attend(q);
      },
      [&](Site& site) {
        // As in cross-attention, only the keys have padding.
        const TokenMask mask((at::arange(400) < 300).view({1, -1}));
        KvCache cache = site.cache();
        cache.append(k, k);
        cache.attend(site.q(q), {.is_causal = false});
      },
      [&](Site& site) {
        by_quantizer(site);
        site.q(q.transpose(1, 2).flatten(2));
      },
      [&](Site& site) {
        // Only this scope's queries count.
        by_quantizer(site);
        const Scope scope("other");
        site.q(q.flip(-1) * 100);
        site.cache().append(k, k);
      },
      [&](Site& site) {
        site.cache().append(k, k);
        const Tensor garbage = at::full_like(q, 1e6);
        const TokenMask mask((at::arange(200) < 100).view({1, -1}));
        site.q(at::cat({q, garbage}, 2));
      }};
  for (const auto& road : roads) {
    Site site;
    EXPECT_EQ(
        warnings_of([&] { quantize(site, recipe(true), [&] { road(site); }); }),
        "");
    EXPECT_LT(score_error(site.k), unbalanced / 2);
  }
  Site site;
  quantize(site, recipe(true), [&] {
    const Scope scope("layer");
    by_quantizer(site);
  });
  const Scope scope("layer");
  EXPECT_LT(score_error(site.k), unbalanced / 2);
}

TEST_F(Balance, WithoutQueriesItSaysSoAndChangesNothing) {
  Site site;
  const auto loop = [&] {
    site.q(q * NAN);
    site.cache().append(k, k);
  };
  quantize(site, recipe(false), loop);
  const Tensor expected = site.k(k);
  EXPECT_TRUE(contains(
      warnings_of([&] { quantize(site, recipe(true), loop); }),
      {"no queries", "k_bmm_quantizer", "KvCache::attend"}));
  EXPECT_LT(relative_error(site.k(k), expected), 0.01);
}

TEST_F(Balance, IsTheSameOnEveryPathAndInAFile) {
  Site site;
  quantize(site, recipe(true), [&] {
    site.q(q);
    site.cache().append(k, k);
  });
  save_state(site, path("state"));
  Site loaded;
  load_state(loaded, path("state"));
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
    const Tensor x = k.to(dtype);
    const Tensor expected = site.k(x);
    on_every_path([&](const PutOnPath& place) {
      EXPECT_BITS(loaded.k(place(x)), expected);
    });
    EXPECT_BITS(loaded.k(x.mT().contiguous(), "...dt"), expected.mT());
  }
  EXPECT_TRUE(contains(
      summary(loaded), {"int3 gaussian", "balanced", "last 31 in 8 bits"}));

  KvCache cache = site.cache();
  cache.append(k, k);
  quantize(site, recipe(true), [&] {
    site.q(q.flip(-1));
    site.cache().append(k, k);
  });
  EXPECT_ERROR(cache.keys(), "another recipe");
}

TEST_F(Balance, AChannelThatWakesAfterCalibrationDoesLittleHarm) {
  const Tensor still = k.clone();
  still.select(-1, 0).fill_(5);
  const auto error = [&](bool balance) {
    Site site;
    quantize(site, recipe(balance), [&] {
      site.q(q * (at::arange(64) != 1));
      site.cache().append(still, still);
    });
    return score_error(site.k);
  };
  EXPECT_LT(error(true), error(false));
}

TEST_F(FewBits, ThePresetsHoldWhatCompareReports) {
  const Tensor x = like_keys({1, 3, 1024, 64});
  for (const auto& [preset, most] :
       {std::pair("int3_kv", 3.5), {"int2_kv", 2.5}}) {
    const Site site(preset, x, x);
    KvCache cache = site.cache();
    cache.reserve(1024);
    append_in_steps(cache, x, x, {1000});
    const double held = 8.0 * static_cast<double>(cache.nbytes()) /
                        (2.0 * static_cast<double>(x.numel()));
    double reported = 0;
    warnings_of([&] {
      reported =
          compare(site, [&] { return site.k(x) + site.v(x); }).bits_per_value;
    });
    EXPECT_DOUBLE_EQ(held, reported);
    EXPECT_LE(held, most);
    EXPECT_LT(attention_error(cache, at::randn({1, 9, 1, 64})), 1e-3);
    EXPECT_EQ(cache_usage(site).fused_calls, 1);
  }
}

TEST_F(FewBits, SaysWhatDoesNotCombine) {
  const auto parse = [](const std::string& cfg) { recipe_for_all(cfg); };
  EXPECT_ERROR(parse(gaussian(5)), "gaussian levels", "from 2 to 4, not 5");
  EXPECT_ERROR(parse("{num_bits: 3, levels: gaussian}"), "type: dynamic");
  EXPECT_ERROR(parse(gaussian(3, ", unsigned: true")), "no unsigned");
  EXPECT_ERROR(parse("{num_bits: e2m1, levels: gaussian}"), "integer num_bits");
  EXPECT_ERROR(parse("{levels: gausian}"), "gaussian");
  EXPECT_ERROR(parse(gaussian(3, ", keep_bits: 9")), "from 4 to 8", "not 9");
  EXPECT_ERROR(parse("{keep_last: 2, keep_bits: 8}"), "dynamic scales");
  EXPECT_ERROR(parse(gaussian(3, ", balance: true")), "rotate_back", "bias");
  EXPECT_ERROR(parse("{balance: true, " + kTurned + "}"), "dynamic scales");
  const Tensor x = at::randn({1, 2, 8, 64});
  EXPECT_ERROR(
      Site(gaussian(3, ", balance: true, " + kTurned), x, x),
      "v_bmm_quantizer: balance is only for keys");
  EXPECT_ERROR(
      encode(Single(gaussian(3)).quantizer, at::ones({2, 64})),
      "gaussian levels",
      "KvCache");
}

} // namespace
} // namespace attnquant::test
