#include "packed_support.h"
#include "stand_in_device.h"

#include <ATen/autocast_mode.h>
#include <torch/library.h>

namespace attnquant::test {
namespace {

/// Integer codes have no negative zero.
#define EXPECT_VALUES(actual, expected) \
  EXPECT_BITS((actual) + 0.0, (expected) + 0.0)

/// A site under --pack, and one at the product that has the same state.
struct Twins {
  Twins(
      const std::string& setting,
      const Tensor& sample,
      const std::filesystem::path& file)
      : product(setting, sample, sample) {
    save_state(product, file);
    load_state(packed, file);
  }

  Site product;
  PackedSite packed;
};

/// Takes new tokens that have passed their quantizer, and gives all so far.
using Store = std::function<Tensor(const Tensor&)>;

Store grown_by_cat() {
  return [all = Tensor()](const Tensor& x) mutable {
    return all = all.defined() ? torch::cat({all, x}, -2) : x;
  };
}

Store written_to(const Tensor& buffer, int64_t end = 0) {
  return [=](const Tensor& x) mutable {
    packable(buffer).narrow(-2, end, x.size(-2)).copy_(x);
    return buffer.narrow(-2, 0, end += x.size(-2));
  };
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v) {
  return grouped_sdpa(q, k, v);
}

Tensor attention_by_matmul(const Tensor& q, const Tensor& k, const Tensor& v) {
  const int64_t times = q.size(1) / k.size(1);
  return q.matmul(k.repeat_interleave(times, 1).mT() / std::sqrt(q.size(3)))
      .softmax(-1)
      .matmul(v.repeat_interleave(times, 1));
}

class Packed : public CacheTest {
 protected:
  Twins twins(const std::string& setting, const Tensor& sample) const {
    return {setting, sample, path("state")};
  }
};

TEST_F(Packed, EveryFormatGivesFakeQuantizationAtTheProduct) {
  const Tensor x = like_keys({2, 2, 40, 64});
  const Tensor q = torch::randn({2, 4, 1, 64});
  for (const std::string& setting : storable_settings()) {
    SCOPED_TRACE(setting);
    auto [product, site] = twins(setting, x);
    const Store keys = grown_by_cat();
    const Store values = written_to(torch::randn({2, 2, 44, 64}));
    Tensor k;
    Tensor v;
    int64_t end = 0;
    for (const int64_t count : {1, 1, 34, 1, 2, 1}) {
      const Tensor tokens = x.narrow(2, std::exchange(end, end + count), count);
      k = keys(site.k(tokens));
      v = values(site.v(tokens));
    }
    const Tensor expected = expected_attention(
        product.q(q), product.k(x), product.v(x), {.is_causal = false});
    EXPECT_LT(relative_error(attention(site.q(q), k, v), expected), 1e-3);
    EXPECT_LT(
        relative_error(attention_by_matmul(site.q(q), k, v), expected), 1e-3);
    EXPECT_EQ(cache_usage(site).fused_calls, 3);
    EXPECT_EQ(cache_usage(site).decoded_calls, 0);
    EXPECT_VALUES(unpack(v), product.v(x));
    if (setting == "nvfp4_rotate_kv") {
      EXPECT_LT(relative_error(unpack(k), x), 0.2) << "the model's own basis";
    } else {
      EXPECT_VALUES(unpack(k), product.k(x));
    }
  }
}

TEST_F(Packed, SixteenBitsAndDoubles) {
  for (const auto& [dtype, preset] :
       {std::pair(at::kBFloat16, "int4_kv"),
        {at::kHalf, "int4_kv"},
        {at::kDouble, "int4_kv"},
        {at::kBFloat16, "int3_kv"},
        {at::kHalf, "int2_kv"},
        {at::kDouble, "int3_kv"}}) {
    const Tensor x = like_keys({1, 2, 40, 64}, dtype);
    const Tensor q = torch::randn({1, 4, 3, 64}).to(dtype);
    auto [product, site] = twins(preset, x);
    const Store store = written_to(torch::zeros_like(x));
    store(site.k(x.slice(2, 0, 39)));
    const Tensor k = store(site.k(x.slice(2, 39)));
    const Tensor y = attention(q, k, k);
    EXPECT_EQ(y.dtype(), dtype);
    EXPECT_EQ(cache_usage(site).decoded_calls > 0, dtype == at::kDouble);
    EXPECT_LT(relative_error(y, attention(q, unpack(k), unpack(k))), 2e-2);
    EXPECT_VALUES(unpack(k), product.k(x));
  }
}

TEST_F(Packed, LongCachesStaySmall) {
  const Tensor x = like_keys({1, 2, 1100, 64});
  auto [product, site] = twins("int4_kv", x);
  // Calibration, or the allocator, may have left anything in a buffer.
  for (const int kind : {0, 1, 2}) {
    const Store store = kind == 0 ? grown_by_cat()
                                  : written_to(
                                        kind == 1 ? torch::randn_like(x)
                                                  : torch::full_like(x, NAN));
    Tensor k = store(site.k(x.slice(2, 0, 600)));
    for (int64_t t = 600; t < 1100; t += t < 800 ? 1 : 30) {
      k = store(site.k(x.slice(2, t, t < 800 ? t + 1 : t + 30)));
      if (t == 601) {
        EXPECT_FALSE(
            attention(x.slice(2, 0, 1), k, k).isnan().any().item<bool>());
      }
    }
    const CacheUsage usage = cache_usage(site);
    EXPECT_EQ(usage.float_bytes, x.nbytes());
    EXPECT_GT(usage.bytes, usage.float_bytes / 8);
    EXPECT_LT(usage.bytes, usage.float_bytes * 16 / 100);
    EXPECT_EQ(usage.decoded_calls, kind);
    EXPECT_VALUES(unpack(k), product.k(x));
  }
  EXPECT_EQ(cache_usage(site).bytes, 0);
}

TEST_F(Packed, FloatsThatJoinAreEncoded) {
  const Tensor x = like_keys({1, 2, 30, 64});
  auto [product, site] = twins("int4_kv", x);
  for (const Store& store :
       {grown_by_cat(), written_to(torch::randn_like(x))}) {
    store(x.slice(2, 0, 20));
    store(site.k(x.slice(2, 20, 21)));
    const Tensor k = store(x.slice(2, 21));
    EXPECT_TRUE(is_packed(k));
    EXPECT_VALUES(unpack(k), product.k(x));
  }
}

TEST_F(Packed, EachPartOfABufferHasItsOwnFormat) {
  const Tensor x = like_keys({1, 2, 16, 64});
  auto [product, site] = twins("int4_kv", x);
  in_every_mode([&] {
    // Without heads, only the buffer's own shape shows where a part ends.
    for (const Tensor& tokens : {x, x.slice(1, 0, 1), x[0][0]}) {
      PackedSite flat;
      quantize(flat, Recipe::preset("int4_kv"), [&] {
        flat.k(tokens);
        flat.v(tokens);
      });
      const Tensor buffer = torch::stack({tokens * 0, tokens * 0, tokens});
      for (int64_t t = 0; t < 16; ++t) {
        const Tensor token = tokens.narrow(-2, t, 1);
        packable(buffer)[0].select(-2, t).copy_(flat.k(token).squeeze(-2));
        packable(buffer)[1].narrow(-2, t, 1).copy_(flat.v(token));
      }
      EXPECT_EQ(cache_usage(flat).float_bytes, 2 * tokens.nbytes());
      EXPECT_VALUES(unpack(buffer[0]), unpack(flat.k(tokens)));
      EXPECT_VALUES(unpack(buffer[1]), unpack(flat.v(tokens)));
      EXPECT_VALUES(unpack(buffer[2]), tokens);
    }
  });
}

TEST_F(Packed, ZerosAndPaddingAreNoTokens) {
  const Tensor x = like_keys({2, 2, 24, 64});
  auto [product, site] = twins("int4_kv", x);
  const Tensor is_real = torch::arange(24) >= torch::tensor({{0}, {5}});
  const Tensor buffer = torch::zeros({2, 2, 32, 64});
  const Store store = written_to(buffer, 3);
  for (const auto& [begin, end] :
       {std::pair(0, 4), {4, 22}, {22, 23}, {23, 24}}) {
    const TokenMask mask(is_real.slice(1, begin == 22 ? 0 : begin, end));
    store(site.k(x.slice(2, begin, end)));
  }
  const Tensor q = torch::randn({2, 2, 1, 64});
  const Tensor y = attention(q, buffer, buffer);
  EXPECT_EQ(cache_usage(site).decoded_calls, 0);
  const TokenMask mask(is_real);
  const Tensor expected = torch::constant_pad_nd(product.k(x), {0, 0, 3, 5});
  EXPECT_VALUES(unpack(buffer), expected);
  EXPECT_LT(relative_error(y, attention(q, expected, expected)), 1e-3);
  EXPECT_FALSE(unpack(buffer.zero_()).any().item<bool>());
}

TEST_F(Packed, ExactTokensKeepTheirOrderOfArrival) {
  const Tensor x = like_keys({1, 2, 40, 64});
  auto [product, site] = twins("int4_kv", x);
  Tensor sliding = site.k(x.slice(2, 0, 16));
  const Tensor shifted = packable(torch::zeros_like(sliding)).copy_(sliding);
  const Tensor ring = packable(torch::zeros_like(sliding)).copy_(sliding);
  for (int64_t t = 16; t < 30; ++t) {
    const Tensor k = site.k(x.narrow(2, t, 1));
    sliding = torch::cat({sliding.slice(2, 1), k}, 2);
    shifted.slice(2, 0, 15).copy_(shifted.slice(2, 1).clone());
    shifted.slice(2, 15).copy_(k);
    ring.narrow(2, 1 + (t - 1) % 15, 1).copy_(k);
  }
  const Tensor all = product.k(x.slice(2, 0, 30));
  EXPECT_VALUES(unpack(sliding), all.slice(2, 14));
  EXPECT_VALUES(unpack(shifted), all.slice(2, 14));
  EXPECT_VALUES(unpack(ring.slice(2, 0, 1)), x.slice(2, 0, 1));
  EXPECT_VALUES(unpack(ring.slice(2, 1).roll(1, 2)), all.slice(2, 15));

  // A new sequence starts over the old one.
  const Store store = written_to(shifted);
  store(site.k(x.slice(2, 26, 29)));
  for (int64_t t = 29; t < 40; ++t) {
    EXPECT_VALUES(
        unpack(store(site.k(x.narrow(2, t, 1)))),
        product.k(x.slice(2, 26, t + 1)));
  }
}

TEST_F(Packed, TokensThatArePutInFrontAreStillTheLatest) {
  const Tensor x = like_keys({1, 2, 24, 64});
  auto [product, site] = twins("int4_kv", x);
  Tensor reversed = site.k(x.narrow(2, 0, 1));
  for (int64_t t = 1; t < x.size(2); ++t) {
    reversed = torch::cat({site.k(x.narrow(2, t, 1)), reversed}, 2);
  }
  EXPECT_VALUES(unpack(reversed).flip(2), product.k(x));
}

TEST_F(Packed, EverySpellingOfAProductReadsCodes) {
  const Tensor x = like_keys({40, 64}), q = torch::randn({3, 64});
  auto [product, site] = twins("int8_kv", x);
  const Tensor packed = site.k(x), floats = product.k(x);
  const Tensor bias = torch::randn({40});
  const std::function<Tensor(const Tensor&)> spellings[] = {
      [&](const Tensor& k) { return q.mm(k.t()); },
      [&](const Tensor& k) { return k.mv(q[0]); },
      [&](const Tensor& k) { return q[0].matmul(k.t()); },
      [&](const Tensor& k) { return torch::addmm(bias, q, k.t(), 2, 0.5); },
      [&](const Tensor& k) { return torch::linear(q, k, bias); },
      [&](const Tensor& k) {
        Tensor out = torch::empty({0});
        torch::matmul_out(out, q, k.t());
        return out;
      }};
  for (const auto& multiply : spellings) {
    const Tensor actual = multiply(packed), expected = multiply(floats);
    ASSERT_EQ(actual.sizes(), expected.sizes());
    EXPECT_LT(
        ((actual - expected).norm() / expected.norm()).item<double>(), 1e-3);
  }
  EXPECT_EQ(cache_usage(site).fused_calls, std::ssize(spellings));
  EXPECT_EQ(cache_usage(site).decoded_calls, 0);
}

TEST_F(Packed, BeamsShareTheirPrefix) {
  const Tensor x = like_keys({1, 2, 256, 64});
  auto [product, site] = twins("int4_kv", x);
  Tensor k = site.k(x).repeat({3, 1, 1, 1});
  Tensor floats = x.repeat({3, 1, 1, 1});
  for (int step = 0; step < 14; ++step) {
    const Tensor beams = torch::randint(3, {3}, at::kLong);
    const Tensor tokens = torch::randn({3, 2, 1, 64});
    k = torch::cat({k.index_select(0, beams), site.k(tokens)}, 2);
    floats = torch::cat({floats.index_select(0, beams), tokens}, 2);
  }
  const CacheUsage usage = cache_usage(site);
  EXPECT_LT(usage.bytes, usage.float_bytes / 10);
  EXPECT_EQ(usage.decoded_calls, 0);
  EXPECT_VALUES(unpack(k), product.k(floats));
}

TEST_F(Packed, NanReadsBackAndSpoilsOnlyWhatSeesIt) {
  const Tensor x = like_keys({1, 2, 8, 64});
  auto [product, site] = twins("int8_per_token_kv", x);
  x[0][1][5][3] = NAN;
  const Tensor k =
      torch::cat({site.k(x.slice(2, 0, 4)), site.k(x.slice(2, 4))}, 2);
  EXPECT_VALUES(unpack(k), product.k(x));
  const Tensor q = torch::randn({1, 2, 1, 64});
  EXPECT_VALUES(q.matmul(k.mT()).isnan(), q.matmul(product.k(x).mT()).isnan());
}

TEST_F(Packed, OtherOperatorsDecodeAndWarnOnce) {
  const Tensor x = like_keys({1, 2, 8, 64});
  auto [product, site] = twins("int8_kv", x);
  const std::string warnings = warnings_of([&] {
    site.k(x).exp();
    for (int step = 0; step < 6; ++step) {
      EXPECT_VALUES(site.k(x).cumsum(2), product.k(x).cumsum(2));
      site.v(x).cumsum(2);
      unpack(site.v(x));
    }
  });
  EXPECT_TRUE(contains(warnings, {"k_bmm_quantizer: cumsum", "every step"}));
  EXPECT_EQ(warnings.find("attnquant: "), warnings.rfind("attnquant: "));
  EXPECT_EQ(cache_usage(site).decoded_calls, 19);
  EXPECT_TRUE(contains(c10::str(cache_usage(site)), {"6 cumsum, 1 exp"}));

  at::autocast::set_autocast_enabled(at::kCPU, true);
  const Tensor scores = x.matmul(site.k(x).mT());
  at::autocast::set_autocast_enabled(at::kCPU, false);
  EXPECT_EQ(scores.dtype(), at::kBFloat16);
}

TEST_F(Packed, RawAccessNamesTheRemedy) {
  const Tensor x = like_keys({1, 2, 8, 64});
  auto [product, site] = twins("int8_kv", x);
  const Tensor k = site.k(x);
  std::ostringstream file;
  // Before 2.6, LibTorch has only its own words for this.
  const auto remedy = [](const char* older) {
    return is_torch_from(6) ? "attnquant::unpack" : older;
  };
  EXPECT_ERROR(k.data_ptr(), remedy("Cannot access data pointer"));
  EXPECT_ERROR(k.data_ptr<float>(), remedy("not allocated"));
  EXPECT_ERROR((k.accessor<float, 4>()), remedy("not allocated"));
  EXPECT_ERROR(torch::save(k, file), remedy("size_bytes_is_heap_allocated"));
  EXPECT_EQ(*unpack(k).data_ptr<float>(), *product.k(x).data_ptr<float>());
  EXPECT_TRUE(unpack(x).is_same(x));

  const Tensor buffer = torch::zeros_like(x);
  const Tensor earlier = buffer[0];
  packable(buffer).copy_(k);
  if (is_torch_from(6)) {
    EXPECT_ERROR(earlier.sum(), "attnquant::packable");
  }
  EXPECT_VALUES(packable(earlier).abs(), product.k(x)[0].abs());
  EXPECT_ERROR(buffer.copy_(k.slice(2, 0, 3)), "size");
  EXPECT_ERROR(torch::cat({k, k[0]}), "dimensions");
  EXPECT_ERROR(x.matmul(k), "size");

  // Memory of the user's own stays where it is.
  const Tensor borrowed = torch::from_blob(x.data_ptr(), x.sizes());
  EXPECT_FALSE(is_packed(packable(borrowed).copy_(k)));
}

TEST_F(Packed, TensorsAreOrdinaryUntilThereAreCodes) {
  const Tensor x = like_keys({1, 2, 8, 64});
  PackedSite site;
  Tensor buffer = torch::zeros_like(x);
  const c10::DispatchKeySet keys = buffer.key_set();
  static_assert(std::is_same_v<decltype(packable(buffer)), Tensor&>);
  static_assert(std::is_same_v<decltype(packable(x)), const Tensor&>);
  EXPECT_FALSE(packable(Tensor()).defined());
  const auto run = [&] {
    EXPECT_TRUE(site.k(x).is_same(x));
    EXPECT_TRUE(site.q(x).is_same(x));
    packable(buffer).copy_(site.v(x));
    EXPECT_VALUES(buffer, x);
    EXPECT_FALSE(is_packed(buffer));
  };
  run();
  quantize(site, Recipe::preset("nvfp4_rotate_kv"), run);
  EXPECT_EQ(buffer.key_set(), keys);
  EXPECT_TRUE(is_packed(packable(buffer).copy_(site.v(x))));
  reset_quantizers(site);
  run();
}

TEST_F(Packed, GradientsAndOtherObstaclesGiveFloatsAndOneWarning) {
  const Tensor x = like_keys({1, 2, 8, 64});
  const auto check = [&](const char* setting,
                         const Tensor& input,
                         const char* why) {
    auto [product, site] = twins(setting, x);
    const std::string warnings = warnings_of([&] {
      for (const Tensor& y : {site.k(input), site.v(input), site.k(input)}) {
        EXPECT_FALSE(is_packed(y));
        EXPECT_EQ(y.requires_grad(), input.requires_grad());
        EXPECT_VALUES(y.detach().cpu(), product.k(x));
      }
    });
    EXPECT_TRUE(contains(warnings, {"packed_test.cpp:", "saves nothing", why}));
    EXPECT_EQ(warnings.find("attnquant: "), warnings.rfind("attnquant: "));
  };
  check("{num_bits: 12}", x, "up to 8 bits");
  check("{type: dynamic}", x, "cannot span tokens");
  check("int8_kv", x.to(kStandIn), "CPU");
  const at::AutoGradMode gradients(true);
  check("int8_kv", x.clone().requires_grad_(), "NoGradGuard");

  auto [product, site] = twins("int4_kv", x);
  EXPECT_ERROR(
      site.k(x.to(kStandIn)), "k_bmm_quantizer", "keep_last", "KvCache");
  const Tensor leaf = site.k(x).requires_grad_();
  leaf.square().sum().backward();
  EXPECT_VALUES(leaf.grad(), 2 * product.k(x));
}

/// Its cache is one registered buffer, which is never cleared.
template <typename Quantizers>
struct Decoder : Quantizers {
  Tensor run(const Tensor& x, int64_t prompt) {
    std::vector<Tensor> outputs;
    for (int64_t t = 0, end = prompt; end <= x.size(2); t = end++) {
      const Tensor tokens = x.slice(2, t, end);
      const bool is_at_cache = this->k.placement() == Placement::kPacked;
      packable(cache)[0].slice(2, t, end) =
          is_at_cache ? this->k(tokens) : tokens;
      packable(cache)[1].slice(2, t, end) =
          is_at_cache ? this->v(-tokens) : -tokens;
      const Tensor keys = cache[0].slice(2, 0, end);
      const Tensor values = cache[1].slice(2, 0, end);
      outputs.push_back(attention(
          this->q(x.narrow(2, t, 1) / 4),
          is_at_cache ? keys : this->k(keys),
          is_at_cache ? values : this->v(values)));
    }
    return torch::cat(outputs, 2);
  }

  Tensor cache =
      this->register_buffer("cache", torch::zeros({2, 1, 2, 48, 64}));
};

TEST_F(Packed, WorkflowsShareABufferInAnyOrder) {
  const Tensor x = like_keys({1, 2, 40, 64});
  Decoder<PackedSite> model;
  Decoder<Site> reference;
  const auto run = [&] { return model.run(x, 32); };
  const auto run_reference = [&] { return reference.run(x, 32); };
  const Tensor floats = run();
  const auto expect_as_reference = [&] {
    save_state(model, path("state"));
    load_state(reference, path("state"));
    const Comparison expected = compare(reference, run_reference);
    EXPECT_NEAR(
        compare(model, run).output.sqnr_db, expected.output.sqnr_db, 0.3);
    EXPECT_NEAR(
        compare(model, run).bits_per_value, expected.bits_per_value, 1e-6);
    EXPECT_LT(relative_error(run(), run_reference()), 1e-3);
    EXPECT_TRUE(is_packed(model.cache));
  };
  const std::string warnings = warnings_of([&] {
    quantize(model, Recipe::preset("int4_kv"), run);
    save_state(model, path("int4"));
    expect_as_reference();
    quantize(model, Recipe::preset("int8_kv"), run);
    expect_as_reference();
    load_state(model, path("int4"));
    expect_as_reference();
    const Recipe found =
        search_recipe(model, run, {.bits = 11, .progress = [](auto, auto) {}})
            .recipe;
    EXPECT_TRUE(contains(found.to_yaml(), {"keep_last"}));
    quantize(model, found, run);
    expect_as_reference();
  });
  EXPECT_EQ(warnings, "");
  EXPECT_EQ(cache_usage(model).decoded_calls, 0);
  reset_quantizers(model);
  EXPECT_VALUES(run(), floats);
}

TEST_F(Packed, CompareLeavesAPromptInABufferAsItWas) {
  const Tensor x = like_keys({1, 2, 16, 64});
  PackedSite site;
  const Tensor buffer = site.register_buffer("cache", x.clone());
  quantize(site, Recipe::preset("int8_per_token_kv"));
  const auto step = [&] {
    const Tensor k = written_to(buffer, 15)(site.k(x.slice(2, 15)));
    return attention(x, k, site.v(x));
  };
  EXPECT_EQ(warnings_of([&] { compare(site, step); }), "");
  EXPECT_VALUES(buffer, x);
  step();
  const Tensor before = unpack(buffer);
  compare(site, step);
  EXPECT_TRUE(is_packed(buffer));
  EXPECT_VALUES(unpack(buffer), before);
}

/// In a process of its own, since the key is taken for good at its first use.
void run_without_the_key() {
  torch::Library other(
      torch::Library::IMPL,
      "_",
      c10::DispatchKey::TESTING_ONLY_GenericWrapper,
      __FILE__,
      __LINE__);
  other.fallback(torch::CppFunction::makeFallthrough());
  const Tensor x = like_keys({1, 2, 8, 64});
  PackedSite site;
  const std::string warnings = warnings_of([&] {
    quantize(site, Recipe::preset("int8_per_token_kv"));
    const Tensor buffer = torch::zeros_like(x);
    EXPECT_FALSE(is_packed(packable(buffer).copy_(site.k(x))));
    EXPECT_VALUES(buffer, Site("int8_per_token_kv", x, x).k(x));
    EXPECT_ERROR(
        quantize(site, Recipe::preset("int4_kv"), [] {}),
        "each token's position");
  });
  EXPECT_TRUE(contains(warnings, {"dispatch key", "KvCache"}));
  EXPECT_EQ(warnings.find("attnquant: "), warnings.rfind("attnquant: "));
  std::_Exit(testing::Test::HasFailure());
}

TEST(PackedDeathTest, RunsOnFloatsIfTheKeyIsTaken) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(run_without_the_key(), testing::ExitedWithCode(0), "");
}

} // namespace
} // namespace attnquant::test
