// The runtime on a device that is not the CPU.
#include "cache_support.h"
#include "stand_in_device.h"

#include <c10/util/ScopeExit.h>

namespace attnquant::test {
namespace {

class Device : public CacheTest {
 protected:
  const Tensor x = like_keys({2, 2, 30, 64});
  const Tensor is_real =
      torch::arange(30).expand({2, 30}) >= torch::tensor({{4}, {2}});
  const Tensor there = x.to(kStandIn);
  const Tensor is_real_there = is_real.to(kStandIn);
};

int64_t waits_of(const std::function<void()>& action) {
  const Traffic traffic = traffic_of(action);
  return traffic.copies_from_host + traffic.syncs;
}

TEST_F(Device, TheStandInNoticesWhatAGpuWould) {
  EXPECT_EQ(traffic_of([&] { x.to(kStandIn); }).copies_from_host, 1);
  EXPECT_EQ(traffic_of([&] { there.sum().item<float>(); }).syncs, 1);
  EXPECT_EQ(traffic_of([&] { there.cpu(); }).syncs, 1);
  EXPECT_GE(traffic_of([&] { there.abs(); }).peak_bytes, there.nbytes());
  EXPECT_ERROR(there.maximum(x), "two devices");
}

TEST_F(Device, AForwardPassWaitsOnlyToCheckTheIndicesOfSelect) {
  const Tensor q = torch::randn({2, 4, 2, 64}).to(kStandIn);
  const Tensor beams = torch::tensor({1, 0}).to(kStandIn);
  for (const std::string& setting : storable_settings()) {
    SCOPED_TRACE(setting);
    // Calibrated on the host, and never told of the device.
    const Site site(setting, x, x);
    const auto forward =
        [&](const Tensor& tokens, const Tensor& mask, const Tensor& order) {
          KvCache cache = site.cache();
          append_in_steps(cache, tokens, tokens, {3, 25}, mask);
          cache.select(order);
          cache.crop(29);
          cache.append(tokens.slice(2, 0, 2), tokens.slice(2, 0, 2));
          const TokenMask scope(mask);
          return std::pair(cache, site.k(tokens) + site.v(tokens));
        };
    const auto [expected, expected_rounded] = forward(x, is_real, beams.cpu());
    const auto [cache, rounded] = forward(there, is_real_there, beams);
    EXPECT_TRUE(rounded.cpu().equal(expected_rounded));
    EXPECT_TRUE(cache.keys().cpu().equal(expected.keys()));
    EXPECT_TRUE(cache.values().cpu().equal(expected.values()));
    EXPECT_LE(cache.nbytes(), expected.nbytes() * 17 / 16);
    const AttendOptions options{
        .mask = (torch::rand({2, 1, 1, 31}) > 0.2).to(kStandIn)};
    EXPECT_LT(attention_error(cache, q, options), 1e-3);
    EXPECT_EQ(
        waits_of([&] {
          forward(there, is_real_there, beams).first.attend(q, options);
        }),
        1);
  }
}

TEST_F(Device, CodesWaitOnlyToRefuseNan) {
  for (const std::string preset :
       {"int8_kv", "fp8_affine_kv", "nvfp4_kv", "8a8w"}) {
    const Site site(preset, x, x);
    EXPECT_TRUE(decode(site.k, encode(site.k, there)).cpu().equal(site.k(x)));
    EXPECT_EQ(
        waits_of([&] { decode(site.k, encode(site.k, there)); }),
        preset == "int8_kv");
  }
}

TEST_F(Device, CalibrationUnderAMaskWaitsOnlyAtItsEnd) {
  for (const Recipe& recipe :
       {Recipe::preset("int4_kv"),
        recipe_for_all("{qscheme: affine, calibrator: moving_average}"),
        recipe_for_all("{bias: {-2: null, -4: null, method: max_min}}")}) {
    Single host;
    Single device;
    // The first tokens are all padding, which only the device can know.
    const auto fill =
        [](const Single& single, const Tensor& tokens, const Tensor& mask) {
          KvCache cache(single.quantizer, single.quantizer);
          append_in_steps(cache, tokens + 3, tokens + 3, {}, mask);
          const TokenMask scope(mask);
          single.quantizer(tokens);
        };
    warnings_of([&] {
      quantize(host, recipe, [&] { fill(host, x, is_real); });
      quantize(device, recipe, [&] {
        EXPECT_EQ(waits_of([&] { fill(device, there, is_real_there); }), 0);
      });
    });
    EXPECT_BITS(device.quantizer(there), host.quantizer(x));
  }
  Single single;
  EXPECT_ERROR(
      quantize(
          single,
          recipe_for_all("{num_bits: 8}"),
          [&] {
            const TokenMask scope(torch::zeros_like(is_real_there));
            single.quantizer(there);
          }),
      "nothing but padding");
}

TEST_F(Device, AHistogramIsDeterministic) {
  const auto restore = c10::make_scope_exit(
      [] { at::globalContext().setDeterministicAlgorithms(false, false); });
  at::globalContext().setDeterministicAlgorithms(true, false);
  const char* cfg = "{calibrator: percentile}";
  EXPECT_BITS(
      Single(cfg, {there}).quantizer.amax(), Single(cfg, {x}).quantizer.amax());
}

TEST_F(Device, BadInputIsAnErrorAtOnce) {
  const Site site("{unsigned: true}", x.abs(), x.abs());
  EXPECT_ERROR(site.k(there), "negative value");
  EXPECT_ERROR(encode(site.k, there * NAN), "no code for NaN");
  KvCache cache = site.cache();
  cache.append(there.abs(), there.abs());
  EXPECT_ERROR(
      cache.select(torch::tensor({2}).to(kStandIn)), "outside the batch of 2");
}

TEST_F(Device, NanSurvivesItsCodes) {
  const Site site("int8_kv", x, x);
  x[1][0][9][3] = NAN;
  KvCache cache = site.cache();
  cache.append(x.to(kStandIn), there);
  const Tensor has_nan =
      cache.attend(there.slice(2, 0, 1)).cpu().isnan().any(-1).flatten();
  EXPECT_TRUE(has_nan.equal(torch::tensor({0, 0, 1, 0}).to(at::kBool)));
}

TEST_F(Device, AttentionNeverMakesTheHistory) {
  const Tensor chunk = like_keys({1, 2, 1024, 64}).to(kStandIn);
  const Site site("int4_kv", chunk, chunk);
  KvCache cache = site.cache();
  for (int i = 0; i < 8; ++i) {
    cache.append(chunk, chunk);
  }
  const Tensor prompt = torch::cat(std::vector(8, chunk), 2);
  EXPECT_LT(
      traffic_of([&] { site.cache().append(prompt, prompt); }).peak_bytes,
      2 * prompt.nbytes());
  const Tensor q = torch::randn({1, 4, 1, 64}).to(kStandIn);
  const int64_t peak = traffic_of([&] { cache.attend(q); }).peak_bytes;
  EXPECT_LT(cache.nbytes() + peak, cache_usage(site).float_bytes / 3);
  EXPECT_LT(attention_error(cache, q), 1e-3);
}

} // namespace
} // namespace attnquant::test
