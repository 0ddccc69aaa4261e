// KvCache::attend against the definition of attention.
#include "cache_support.h"

#include <random>

namespace attnquant::test {
namespace {

class CacheAttention : public CacheTest {};

constexpr double kTolerance = 1e-3;
constexpr double kHalfTolerance = 2e-2;

TEST_F(CacheAttention, EverySettingOnEveryPath) {
  const Tensor k = like_keys({2, 2, 150, 64});
  const Tensor v = like_keys({2, 2, 150, 96});
  const Tensor q = torch::randn({2, 6, 2, 64});
  for (const std::string& setting : storable_settings()) {
    SCOPED_TRACE(setting);
    const Site site(setting, k, v);
    on_every_path([&](const PutOnPath& place) {
      KvCache cache = site.cache();
      append_in_steps(cache, place(k), place(v), {131, 17});
      EXPECT_TRUE(cache.keys().cpu().equal(site.k(k)));
      EXPECT_TRUE(cache.values().cpu().equal(site.v(v)));
      EXPECT_LT(attention_error(cache, place(q)), kTolerance);
    });
  }
}

TEST_F(CacheAttention, RandomShapesDtypesAndMasks) {
  std::mt19937 random(1);
  const auto among = [&](const auto& choices) {
    return choices[random() % choices.size()];
  };
  using Sizes = std::vector<int64_t>;
  std::vector<std::string> settings = storable_settings();
  settings.emplace_back();
  for (size_t i = 0; i < 4 * settings.size(); ++i) {
    const std::string& setting = settings[i % settings.size()];
    const auto dtype =
        among(std::vector{at::kFloat, at::kFloat, at::kBFloat16, at::kHalf});
    const int64_t batch = among(Sizes{1, 3});
    const int64_t heads = among(Sizes{1, 2});
    const int64_t tokens = among(Sizes{1, 3, 16, 67, 200});
    const Sizes widths{64, 80, 96, 128, 192, 5, 20};
    // Token-first, as a projection leaves them.
    const Tensor k = like_keys({batch, tokens + 3, heads, among(widths)}, dtype)
                         .transpose(1, 2);
    const Tensor v = like_keys({batch, tokens + 3, heads, among(widths)}, dtype)
                         .transpose(1, 2);
    const Tensor q = torch::randn(
                         {batch,
                          std::min(tokens, among(Sizes{1, 1, 3, 70})),
                          heads * among(Sizes{1, 2, 3, 4, 7}),
                          k.size(3)},
                         dtype)
                         .transpose(1, 2);
    AttendOptions options{.is_causal = random() % 2 == 0};
    options.mask = among(
        std::vector{
            Tensor(),
            torch::rand({batch, 1, 1, tokens}) > 0.2,
            torch::randn({q.size(1), q.size(2), tokens}, dtype),
            torch::rand({tokens, q.size(2)}).t() > 0.2});
    if (options.mask.defined()) {
      options.mask.select(-1, 0).fill_(1);
      options.scale = 0.2;
    }
    SCOPED_TRACE(
        testing::Message() << setting << dtype << q.sizes() << k.sizes()
                           << v.sizes());

    const Site site = setting.empty() ? Site() : Site(setting, k, v);
    KvCache cache = site.cache();
    append_in_steps(cache, k.slice(2, 3), v.slice(2, 3), {tokens / 2 + 1, 50});
    EXPECT_TRUE(cache.keys().equal(site.k(k.slice(2, 3))));
    EXPECT_TRUE(cache.values().equal(site.v(v.slice(2, 3))));
    const int64_t decoded = cache_usage(site).decoded_calls;
    cache.attend(q, options);
    EXPECT_EQ(cache_usage(site).decoded_calls, decoded);
    EXPECT_LT(
        attention_error(cache, q, options),
        dtype == at::kFloat ? kTolerance : kHalfTolerance);
  }
}

TEST_F(CacheAttention, TheReferenceIsLibTorchs) {
  const Tensor k = like_keys({2, 2, 9, 64});
  const Tensor q = torch::randn({2, 4, 9, 64});
  const Tensor mask = torch::rand({9, 9}) > 0.3;
  mask[4] = false;
  EXPECT_LT(
      relative_error(
          grouped_sdpa(q, k, k, {}, true), expected_attention(q, k, k)),
      1e-5);
  EXPECT_LT(
      relative_error(
          grouped_sdpa(q, k, k, mask, false, 0.3),
          expected_attention(q, k, k, {0.3, mask, false})),
      1e-5);
}

TEST_F(CacheAttention, SixteenBitsDoNotLimitItsPrecision) {
  // A sink takes nearly all the weight and has no value, and the largest
  // channel of q meets nothing in the keys.
  const Tensor k = torch::randn({1, 1, 100, 64});
  const Tensor v = torch::randn({1, 1, 100, 64});
  const Tensor q = torch::randn({1, 2, 1, 64});
  k.select(3, 0).zero_();
  v.select(2, 0).zero_();
  const Tensor sink = torch::zeros(100);
  sink[0] = 14;
  const Tensor spiked = q.clone();
  spiked.select(3, 0).fill_(5000);
  for (const char* preset : {"int8_kv", "int8_per_token_kv", "nvfp4_kv"}) {
    const Site site(preset, k, v);
    KvCache cache = site.cache();
    cache.append(k, v);
    EXPECT_LT(attention_error(cache, q, {.mask = sink}), kTolerance) << preset;
    EXPECT_LT(attention_error(cache, spiked), kTolerance) << preset;
    EXPECT_LT(attention_error(cache, q * 30), kTolerance) << preset;
  }
}

TEST_F(CacheAttention, RowsOfZerosDoNotDrownSmallValues) {
  // Such a row has a scale of 1, which is far above the others.
  const Tensor k = torch::randn({1, 1, 500, 64});
  const Tensor v =
      1e-3 * torch::randn_like(k) * (torch::arange(500) % 2).view({-1, 1});
  for (const char* preset : {"int8_per_token_kv", "int4_kv", "mxfp4_kv"}) {
    const Site site(preset, k, v);
    KvCache cache = site.cache();
    cache.append(k, v);
    EXPECT_LT(attention_error(cache, k.slice(2, 0, 1) / 4), kTolerance)
        << preset;
  }
}

TEST_F(CacheAttention, ThreadsShareOneHead) {
  const int threads = at::get_num_threads();
  const Tensor k = like_keys({1, 1, 3000, 64});
  const Tensor q = torch::randn({1, 5, 2, 64});
  const Site site("int4_kv", k, k);
  KvCache cache = site.cache();
  cache.append(k, k);
  for (const int count : {2, 3}) {
    at::set_num_threads(count);
    EXPECT_LT(attention_error(cache, q), kTolerance);
    EXPECT_LT(
        attention_error(cache, q, {.mask = torch::arange(3000) > 2000}),
        kTolerance);
    EXPECT_FALSE(
        cache.attend(q, {.mask = torch::arange(3000) < 0}).any().item<bool>());
  }
  at::set_num_threads(threads);
}

TEST_F(CacheAttention, ARowThatSeesNothingIsAsInLibTorch) {
  const Tensor k = like_keys({1, 2, 40, 64});
  const Tensor q = torch::randn({1, 2, 3, 64});
  const Tensor seen = torch::arange(3).view({3, 1}).expand({3, 40}) != 1;
  const auto added = [&](float hidden) {
    return torch::zeros({3, 40}).masked_fill(~seen, hidden);
  };
  for (const char* preset : {"int4_kv", "fp8_affine_kv"}) {
    const Site site(preset, k, k);
    KvCache cache = site.cache();
    cache.append(k, k);
    for (const Tensor& mask :
         {seen,
          added(-INFINITY),
          added(std::numeric_limits<float>::lowest())}) {
      const Tensor expected =
          grouped_sdpa(q, cache.keys(), cache.values(), mask);
      for (const Tensor& query : {q, for_aten(q)}) {
        EXPECT_LT(
            relative_error(
                cache.attend(query, {.mask = mask, .is_causal = false}),
                expected),
            kTolerance);
      }
    }
  }
}

TEST_F(CacheAttention, NanInGivesNanOut) {
  const Tensor clean = like_keys({2, 2, 40, 64});
  const Tensor q = torch::randn({2, 2, 1, 64});
  const auto with_nan = [](const Tensor& x, int64_t token) {
    Tensor result = x.clone();
    result[1][0][token][7] = NAN;
    return result;
  };
  const Tensor poisoned = with_nan(clean, 20);
  const Tensor only_there = torch::tensor({0, 0, 1, 0}).to(at::kBool);
  const auto rows_with_nan = [](const Tensor& y) {
    return y.isnan().any(-1).flatten();
  };
  for (const std::string& setting : storable_settings()) {
    SCOPED_TRACE(setting);
    const Site site(setting, clean, clean);
    KvCache cache = site.cache();
    cache.append(clean, clean);
    EXPECT_TRUE(rows_with_nan(cache.attend(with_nan(q, 0))).equal(only_there));
    for (const bool in_keys : {true, false}) {
      cache.clear();
      cache.append(in_keys ? poisoned : clean, in_keys ? clean : poisoned);
      // A few formats turn NaN into a number, in a cache as without one.
      const Tensor rounded = (in_keys ? site.k : site.v)(poisoned);
      EXPECT_TRUE((in_keys ? cache.keys() : cache.values())
                      .isnan()
                      .equal(rounded.isnan()));
      EXPECT_TRUE(rows_with_nan(cache.attend(q))
                      .equal(only_there & rounded.isnan().any()));
      cache.crop(20);
      cache.append(clean.slice(2, 20), clean.slice(2, 20));
      const int64_t fused = cache_usage(site).fused_calls;
      EXPECT_LT(attention_error(cache, q), kTolerance);
      EXPECT_EQ(cache_usage(site).fused_calls, fused + 1);
    }
  }
  for (const at::ScalarType dtype : {at::kFloat, at::kHalf, at::kBFloat16}) {
    on_every_path([&](const PutOnPath& place) {
      KvCache floats = Site().cache();
      floats.append(place(poisoned.to(dtype)), place(clean.to(dtype)));
      EXPECT_TRUE(rows_with_nan(floats.attend(place(q.to(dtype))).cpu())
                      .equal(only_there));
    });
  }
}

TEST_F(CacheAttention, CrossAttentionIsFilledOnceForAllBeams) {
  const Tensor k = like_keys({1, 2, 30, 64});
  const Site site("int4_kv", k, k);
  KvCache cache = site.cache();
  cache.append(k, k);
  const Tensor q = torch::randn({4, 2, 50, 64});
  const AttendOptions cross{
      .mask = torch::rand({4, 1, 1, 30}) > 0.3, .is_causal = false};
  EXPECT_LT(attention_error(cache, q, cross), kTolerance);
  EXPECT_LT(attention_error(cache, for_aten(q), cross), kTolerance);
  EXPECT_ERROR(cache.attend(q), "50 tokens", "is_causal");
}

TEST_F(CacheAttention, WhatTheKernelCannotReadGoesInTiles) {
  for (const Tensor& k :
       {like_keys({1, 2, 600, 16}, at::kDouble), like_keys({1, 1, 20, 2048})}) {
    const Site site("int4_kv", k, k);
    KvCache cache = site.cache();
    cache.append(k, k);
    const Tensor q = torch::randn_like(k).repeat({1, 2, 1, 1}).slice(2, 10);
    EXPECT_LT(attention_error(cache, q), kTolerance);
    EXPECT_TRUE(cache.keys().equal(site.k(k)));
    EXPECT_EQ(cache_usage(site).fused_calls, 0);
  }
}

} // namespace
} // namespace attnquant::test
