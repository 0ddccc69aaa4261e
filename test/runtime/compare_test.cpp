#include "support.h"

#include <torch/nn/modules/batchnorm.h>
#include <nlohmann/json.hpp>

#include <cmath>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace attnquant::test {
namespace {

using nlohmann::json;

double sqnr(const Tensor& expected, const Tensor& actual) {
  const Tensor x = expected.to(torch::kDouble);
  return 10 *
         std::log10(
             (x.square().sum() / (x - actual).square().sum()).item<double>());
}

/// Both are [batch, head, token, channel].
double median_sqnr(const Tensor& expected, const Tensor& actual) {
  const Tensor x = expected.to(torch::kDouble);
  const Tensor variance = x.var(at::IntArrayRef{0, 2}, /*unbiased=*/false);
  const Tensor noise = (x - actual).square().mean(at::IntArrayRef{0, 2});
  return 10 * (variance / noise).log10().median().item<double>();
}

double share(const Tensor& flags) {
  return flags.to(torch::kDouble).mean().item<double>();
}

QuantizerError measure(const Single& single, const Tensor& x) {
  return compare(single, [&] { return single.quantizer(x); }).quantizers.at(0);
}

/// Calibrates on `x` too.
QuantizerError measure(const std::string& cfg, const Tensor& x) {
  return measure(Single(cfg, {x}), x);
}

std::string advised_cfg(const QuantizerError& error) {
  const size_t at = error.advice.find("cfg: ");
  return at == std::string::npos ? "" : error.advice.substr(at + 5);
}

std::string printed(const Comparison& comparison) {
  std::ostringstream stream;
  stream << comparison;
  return stream.str();
}

int64_t occurrences(const std::string& text, const std::string& part) {
  int64_t count = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) {
    ++count;
  }
  return count;
}

/// Quantizers that are called by hand.
struct Site : torch::nn::Module {
  TensorQuantizer q{*this, "q_bmm_quantizer"};
  TensorQuantizer k{*this, "k_bmm_quantizer"};
  TensorQuantizer v{*this, "v_bmm_quantizer"};
};

/// Has all that a run can change.
struct Stateful : Site {
  Tensor forward(const Tensor& x) {
    steps += 1;
    output.copy_(k(torch::dropout(norm(x), 0.5, is_training())) + steps);
    return output;
  }

  torch::nn::BatchNorm1d norm =
      register_module("norm", torch::nn::BatchNorm1d(8));
  Tensor steps = register_buffer("steps", torch::zeros({}));
  Tensor output = register_buffer("output", torch::zeros({16, 8}));
};

const std::string kPerToken = "block_sizes: {-1: null}, type: dynamic";

class Compare : public Test {
 protected:
  Comparison compare_model() {
    return compare(model, [&] { return model.forward(x); });
  }

  Model model;
  const Tensor x = torch::randn({2, 12, 32});
  const Tensor keys = torch::randn({2, 3, 64, 16});
};

TEST_F(Compare, TheOutputsFiguresAreThoseOfTheirDefinitions) {
  // More than one chunk.
  const Tensor logits = torch::randn({3, 50, 1000}) * 3;
  const Single single("{num_bits: 4}", {logits});
  const auto run = [&] { return single.quantizer(logits); };
  const Tensor y = run().to(torch::kDouble);
  const Tensor p = logits.to(torch::kDouble).softmax(-1);
  const double kl = (p * (p / y.softmax(-1)).log()).sum().item<double>() / 150;
  const double top1 = share(logits.argmax(-1) == y.argmax(-1));
  ASSERT_LT(top1, 0.9);

  const auto batch = [&](int64_t i) { return single.quantizer(logits[i]); };
  for (const Comparison& c :
       {compare(single, run), compare(single, 3, batch)}) {
    EXPECT_NEAR(c.output.sqnr_db, sqnr(logits, y), 1e-9);
    EXPECT_EQ(c.output.max_error, (y - logits).abs().max().item<double>());
    EXPECT_NEAR(c.output.kl_divergence.value(), kl, 1e-9);
    EXPECT_DOUBLE_EQ(c.output.top1_agreement.value(), top1);
    EXPECT_NEAR(c.quantizers.at(0).sqnr_db, sqnr(logits, y), 1e-9);
  }
}

TEST_F(Compare, WhatCountsAsLogits) {
  const Single single("{num_bits: 4}", {x});
  const auto has_kl = [&](auto finish, CompareOptions options = {}) {
    return compare(
               single, [&] { return finish(single.quantizer(x)); }, options)
        .output.kl_divergence.has_value();
  };
  const auto same = [](const Tensor& y) { return y; };
  const auto softmax = [](const Tensor& y) { return y.softmax(-1); };
  const auto loss = [](const Tensor& y) { return y.square().sum(); };
  EXPECT_TRUE(has_kl(same));
  EXPECT_FALSE(has_kl(same, {.logits = false}));
  EXPECT_FALSE(has_kl(softmax));
  EXPECT_TRUE(has_kl(softmax, {.logits = true}));
  EXPECT_FALSE(has_kl(loss));
  EXPECT_ERROR(has_kl(loss, {.logits = true}), "last axis");

  const OutputError banned =
      compare(single, [&] {
        return torch::constant_pad_nd(single.quantizer(x), {0, 3}, -INFINITY);
      }).output;
  const OutputError plain =
      compare(single, [&] { return single.quantizer(x); }).output;
  EXPECT_NEAR(banned.sqnr_db, plain.sqnr_db, 1e-9);
  EXPECT_NEAR(banned.kl_divergence.value(), *plain.kl_divergence, 1e-12);
}

TEST_F(Compare, ClippedAndFlushedAreCountedOnTheGrid) {
  const auto expect =
      [](const QuantizerError& error, double clipped, double flushed) {
        EXPECT_DOUBLE_EQ(error.clipped, clipped) << error.format;
        EXPECT_DOUBLE_EQ(error.flushed, flushed) << error.format;
      };
  const Tensor values =
      torch::tensor({0.f, 0.4f, -0.3f, 0.6f, 7.4f, 7.6f, -8.4f, -9.f});
  expect(measure("{num_bits: 4, constant_amax: 7}", values), 0.25, 0.25);
  expect(
      measure(
          "{num_bits: 4, unsigned: true, qscheme: affine, scale: 1, "
          "zero_point: 8}",
          values),
      0.25,
      0.25);
  // The smallest e4m3 is 2^-9, and 460 is nearest to 448 anyway.
  expect(
      measure(
          "{num_bits: e4m3, use_constant_amax: true}",
          torch::tensor({0.0009f, 0.001f, 460.f, -470.f})),
      0.25,
      0.25);

  const auto flushed_per_token = [](const Tensor& t) {
    return share(t.abs() / t.abs().amax(-1, true) * 7 <= 0.5);
  };
  const std::string int4 = "{num_bits: 4, " + kPerToken;
  expect(measure(int4 + "}", keys), 0, flushed_per_token(keys));
  const Tensor shifted = keys + 5;
  expect(
      measure(int4 + ", bias: {-2: null, -4: null}}", shifted),
      0,
      flushed_per_token(shifted - shifted.mean(at::IntArrayRef{0, 2}, true)));
  const Tensor hadamard =
      torch::tensor({1., 1., 1., -1.}).view({2, 2}).to(torch::kFloat);
  const Tensor matrix = hadamard.kron(hadamard).kron(hadamard).kron(hadamard);
  expect(
      measure(int4 + ", rotate: {enable: true, mode: rotate_back}}", keys),
      0,
      flushed_per_token(keys.matmul(matrix / 4)));
}

TEST_F(Compare, TheRankingSeesThroughOneHugeChannel) {
  Site site;
  const Tensor huge = keys.clone();
  huge.select(1, 1).select(-1, 5) *= 2000;
  const auto run = [&] { return site.k(huge) + site.v(keys); };
  quantize(
      site,
      Recipe::preset("int8_kv").add(
          {.quantizer_name = "v_*", .cfg = Config{.num_bits = 4}}),
      run);
  const Comparison c = compare(site, run);
  ASSERT_EQ(c.quantizers.size(), 2);
  const QuantizerError& k = c.quantizers[0];
  const QuantizerError& v = c.quantizers[1];
  EXPECT_EQ(k.name, "k_bmm_quantizer");
  EXPECT_GT(k.sqnr_db, v.sqnr_db + 10);
  EXPECT_NEAR(k.median_sqnr_db, median_sqnr(huge, site.k(huge)), 1e-6);
  EXPECT_NEAR(v.median_sqnr_db, median_sqnr(keys, site.v(keys)), 1e-6);
  EXPECT_DOUBLE_EQ(c.bits_per_value, 6 + 32.0 / keys.numel());

  ASSERT_EQ(k.outlier_channels.size(), 1);
  EXPECT_EQ(k.outlier_channels[0].head, 1);
  EXPECT_EQ(k.outlier_channels[0].channel, 5);
  EXPECT_TRUE(k.offset_channels.empty());
  EXPECT_TRUE(v.outlier_channels.empty() && v.advice.empty());
  EXPECT_TRUE(contains(
      printed(c),
      {"outlier in head 1 channel 5", "own scale", "axis: [-3, -1]"}));
}

TEST_F(Compare, ThePageSetsTheAdvisedCfgApartAndShowsEditedAdvice) {
  const Tensor offset = keys.clone();
  offset.select(1, 2).select(-1, 7) += 500;
  const Single single("{num_bits: 8}", {offset});
  Comparison c = compare(single, [&] { return single.quantizer(offset); });
  const auto page = [&] {
    c.save_html(path("report.html"));
    return read(path("report.html"));
  };
  EXPECT_TRUE(contains(page(), {"<h3>Subtract", "</h3>\n<pre>cfg: {num_bits"}));
  c.quantizers[0].advice = "leave it off";
  EXPECT_TRUE(contains(page(), {"<h3>Leave it off</h3>\n<p>"}));
}

TEST_F(Compare, FollowingTheAdviceRecoversAKeyChannelOffsetBy500) {
  const Tensor offset = keys.clone();
  offset.select(1, 2).select(-1, 7) += 500;
  for (const std::string& cfg : std::vector<std::string>{
           "{num_bits: 8}",
           "{num_bits: 8, " + kPerToken + "}",
           "{num_bits: 8, axis: [1, 3]}",
           "{num_bits: 8, constant_amax: 510}",
           ("{num_bits: 8, type: dynamic, bias: {-2: null, -4: null, type: "
            "dynamic}}"),
           "{num_bits: 8, rotate: {enable: true, mode: rotate_back}}",
           "{num_bits: e4m3}",
           "{num_bits: e4m3, use_constant_amax: true}"}) {
    SCOPED_TRACE(cfg);
    const auto worst_sqnr = [&](const Single& single) {
      const Tensor noise = (single.quantizer(offset) - offset).square();
      return -10 *
             std::log10(noise.mean(at::IntArrayRef{0, 2}).max().item<double>());
    };
    const Single before(cfg, {offset});
    const QuantizerError error = measure(before, offset);
    ASSERT_EQ(error.offset_channels.size(), 1);
    EXPECT_EQ(error.offset_channels[0].head, 2);
    EXPECT_EQ(error.offset_channels[0].channel, 7);
    EXPECT_NEAR(error.offset_channels[0].mean, 500, 0.5);
    EXPECT_TRUE(error.outlier_channels.empty());

    const Single after(advised_cfg(error), {offset});
    EXPECT_LT(worst_sqnr(before), 10);
    EXPECT_GT(worst_sqnr(after), 28);
    const QuantizerError mended = measure(after, offset);
    EXPECT_GT(mended.median_sqnr_db, 28);
    EXPECT_EQ(mended.advice, "");
  }
}

TEST_F(Compare, AnOutlierGetsAdviceOnlyWhereItHelps) {
  const Tensor huge = keys.clone();
  huge.select(-1, 3) *= 100;
  for (const std::string& cfg : std::vector<std::string>{
           "{num_bits: 4, " + kPerToken + "}",
           "{num_bits: 8, calibrator: percentile}",
           "{num_bits: 8, rotate: {enable: true, mode: rotate_back}}",
           "{num_bits: e2m1, block_sizes: {-1: 16, type: dynamic, scale_bits: "
           "e4m3}}"}) {
    const QuantizerError before = measure(cfg, huge);
    const QuantizerError after = measure(advised_cfg(before), huge);
    EXPECT_GT(after.median_sqnr_db, before.median_sqnr_db + 10) << cfg;
    EXPECT_EQ(after.advice, "") << cfg;
  }
  // With a scale for each token, the other heads are unharmed.
  const Tensor one_head = torch::cat({huge.slice(1, 0, 1), keys}, 1);
  EXPECT_TRUE(contains(
      measure("{num_bits: 4, " + kPerToken + "}", one_head).advice,
      {"own scale"}));
  // FP8's exponent covers this range.
  const QuantizerError fp8 = measure("{num_bits: e4m3}", huge);
  EXPECT_EQ(fp8.outlier_channels.size(), 3);
  EXPECT_EQ(fp8.advice, "");

  EXPECT_TRUE(contains(
      measure(Single("{num_bits: 8}", {keys}), keys * 3).advice,
      {"calibrate on"}));
  EXPECT_EQ(
      advised_cfg(measure("{constant_amax: 1}", keys)).find("amax"),
      std::string::npos);
}

TEST_F(Compare, RotationsAreOffInTheFloatRunAndAreNoError) {
  Site site;
  const auto scores = [&] { return site.q(keys).matmul(site.k(keys).mT()); };
  quantize(
      site,
      Recipe::parse(
          "quant_cfg: [{quantizer_name: 'k_*', cfg: {rotate: true}},"
          "{quantizer_name: 'q_*', cfg: {rotate: true}, enable: false}]"),
      scores);
  std::vector<bool> is_untouched;
  const Comparison c = compare(site, [&] {
    is_untouched.push_back(site.q(keys).is_same(keys));
    return scores();
  });
  EXPECT_EQ(is_untouched, (std::vector{true, false}));
  ASSERT_EQ(c.quantizers.size(), 1);
  EXPECT_NEAR(c.quantizers[0].sqnr_db, sqnr(site.q(keys), site.k(keys)), 1e-3);
  EXPECT_NEAR(c.output.sqnr_db, sqnr(keys.matmul(keys.mT()), scores()), 1e-9);
}

TEST_F(Compare, ExactTokensCountOnlyInTheBits) {
  const Tensor sink = keys.clone();
  sink.select(2, 0) *= 1000;
  const std::string cfg =
      "{num_bits: 4, keep_first: 2, keep_last: 6, " + kPerToken + "}";
  const Single single(cfg);
  const Comparison c = compare(single, [&] { return single.quantizer(sink); });
  const QuantizerError middle =
      measure("{num_bits: 4, " + kPerToken + "}", keys.slice(2, 2, 58));
  EXPECT_DOUBLE_EQ(c.quantizers[0].sqnr_db, middle.sqnr_db);
  EXPECT_DOUBLE_EQ(c.quantizers[0].flushed, middle.flushed);
  EXPECT_DOUBLE_EQ(c.bits_per_value, (56 * (4 + 32 / 16.0) + 8 * 32) / 64);
  EXPECT_TRUE(contains(printed(c), {"keep_last helps only"}));
  EXPECT_TRUE(contains(
      warnings_of([&] {
        EXPECT_TRUE(std::isnan(measure(single, keys.slice(2, 0, 8)).sqnr_db));
      }),
      {"rounded nothing", "k_bmm_quantizer"}));
}

TEST_F(Compare, TheModelIsLeftAsItWas) {
  Stateful net;
  const Tensor batch = torch::randn({16, 8});
  {
    const torch::NoGradGuard guard;
    quantize(
        net,
        recipe_for_all("{num_bits: 16}")
            .add({.regex = "[qv]_bmm", .enable = false}),
        [&] {
          net.forward(batch * 2);
          net.k(batch * 4);
        });
  }
  unfreeze_observers(net);
  net.norm->weight.sum().backward();
  const auto state = [&] {
    std::vector<Tensor> parts{
        net.k.amax().flatten(),
        net.norm->weight.grad(),
        at::globalContext().defaultGenerator(at::kCPU).get_state()};
    for (const Tensor& buffer : net.buffers()) {
      parts.push_back(buffer.flatten());
    }
    return torch::cat(parts);
  };
  const Tensor before = state();
  const std::string table = summary(net);
  const auto run = [&] {
    const Tensor y = net.forward(batch);
    const torch::AutoGradMode gradients(true);
    (net.norm->weight + net.norm->bias).sum().backward();
    net.eval();
    return y;
  };
  const auto expect_no_trace = [&] {
    EXPECT_BITS(state(), before);
    EXPECT_EQ(summary(net), table);
    EXPECT_TRUE(net.is_training() && net.norm->is_training());
    EXPECT_FALSE(net.norm->bias.grad().defined());
  };

  // Other dropout or another step count would give about 0 dB, and an output
  // that the second run overwrote no error at all.
  const double output_sqnr = compare(net, run).output.sqnr_db;
  EXPECT_TRUE(output_sqnr > 60 && output_sqnr < 120) << output_sqnr;
  expect_no_trace();
  for (int calls : {1, 2}) {
    const auto throwing = [&] {
      net.k(batch * 100);
      const Tensor y = run();
      return --calls > 0 ? y : throw std::range_error("run");
    };
    EXPECT_THROW(compare(net, throwing), std::range_error);
    expect_no_trace();
  }
}

TEST_F(Compare, BuffersComeBackAfterResizingAndInInferenceMode) {
  for (const bool is_inference : {false, true}) {
    std::optional<c10::InferenceMode> at_construction(is_inference);
    Single single("{type: dynamic}");
    const Tensor count = single.register_buffer("count", torch::zeros({2}));
    const Tensor cache = single.register_buffer("cache", torch::ones({1}));
    at_construction.reset();
    const Comparison c = compare(single, [&] {
      const c10::InferenceMode mode(is_inference);
      count.add_(1);
      cache.set_data(torch::cat({cache, count}));
      return single.quantizer(cache);
    });
    EXPECT_EQ(c.output.max_error, 0);
    EXPECT_BITS(count, torch::zeros({2}));
    EXPECT_BITS(cache, torch::ones({1}));
  }
}

TEST_F(Compare, EachBatchGetsItsOwnRandomNumbersTwice) {
  const Single single("{type: dynamic}");
  std::vector<float> drawn;
  compare(single, 2, [&](int64_t) {
    drawn.push_back(torch::rand({}).item<float>());
    return single.quantizer(x);
  });
  const float first = torch::rand({}).item<float>();
  const float second = torch::rand({}).item<float>();
  EXPECT_EQ(drawn, (std::vector{first, first, second, second}));
}

TEST_F(Compare, MistakesGetAClearError) {
  EXPECT_ERROR(compare_model(), "no quantizer is enabled");
  const Recipe recipe = Recipe::preset("int8_per_token_kv");
  EXPECT_ERROR(
      quantize(model, recipe, [&] { compare_model(); }), "not in its loop");
  quantize(model, recipe);
  const auto is_on = [&] { return model.a->k_bmm_quantizer.is_enabled(); };
  const auto with = [&](const std::function<Tensor(Tensor)>& finish) {
    return compare(model, [&] { return finish(model.forward(x)); });
  };
  EXPECT_ERROR(with([](Tensor) { return Tensor(); }), "undefined");
  EXPECT_ERROR(with([](Tensor y) { return y > 0; }), "Bool", "logits");
  EXPECT_ERROR(
      with([](Tensor y) { return y.slice(0, 0, 0); }), "without values");
  EXPECT_ERROR(with([](Tensor y) { return y * NAN; }), "NaN", "off");
  EXPECT_ERROR(
      with([&](Tensor y) { return is_on() ? y[0] : y; }),
      "[2, 12, 32]",
      "[12, 32]");
  EXPECT_ERROR(
      with([&](Tensor y) { return quantize(model, recipe), y; }),
      "before compare");
  EXPECT_ERROR(
      with([&](Tensor y) { return is_on() ? compare_model(), y : y; }),
      "own `run`");
  EXPECT_ERROR(compare(model, [&] { return x; }), "reached no enabled");
  EXPECT_ERROR(compare(model, 0, [&](int64_t) { return x; }), "one batch");

  OutputError broken;
  EXPECT_TRUE(contains(
      warnings_of([&] {
        broken = with([&](Tensor y) { return is_on() ? y * NAN : y; }).output;
      }),
      {"quantizers on", "NaN"}));
  EXPECT_EQ(broken.sqnr_db, -INFINITY);
  EXPECT_EQ(broken.kl_divergence, INFINITY);
  EXPECT_EQ(broken.top1_agreement, 0);
}

TEST_F(Compare, DoubtfulRunsGetAWarning) {
  quantize(model, Recipe::preset("int8_per_token_kv"));
  Comparison c;
  const auto warnings = [&](const std::function<Tensor()>& run) {
    return warnings_of([&] { c = compare(model, run); });
  };
  EXPECT_EQ(warnings([&] { return model.forward(x); }), "");
  EXPECT_TRUE(contains(
      warnings([&] { return model.b->forward(x); }),
      {"never reached", "a.k_bmm", "a.v_bmm"}));
  const json last = json::parse(c.to_json())["quantizers"][3];
  EXPECT_EQ(last["name"], "a.v_bmm_quantizer");
  EXPECT_TRUE(last["file"].is_null() && last["median_sqnr_db"].is_null());

  int64_t next = 0;
  EXPECT_TRUE(contains(
      warnings([&] { return model.forward(x[next++].unsqueeze(0)); }),
      {"other data"}));
  const Single stray("{type: dynamic}");
  EXPECT_TRUE(contains(
      warnings([&] { return stray.quantizer(model.forward(x)); }),
      {"compare_test.cpp", "not under the model"}));
  EXPECT_TRUE(contains(
      warnings([&] {
        model.a->k_bmm_quantizer(keys * NAN);
        return model.forward(x);
      }),
      {"got NaN", "a.k_bmm"}));
  EXPECT_TRUE(std::isfinite(c.quantizers[0].median_sqnr_db));
}

TEST_F(Compare, AStaleCacheGetsAWarningAtTheCacheToo) {
  torch::nn::Module owner;
  const TensorQuantizer k(owner, "k_bmm_quantizer", Placement::kCache);
  quantize(owner, recipe_for_all("{type: dynamic}"));
  const Tensor keys = at::randn({4, 8});
  std::vector<Tensor> cache;
  const auto warnings = [&](bool clears) {
    return warnings_of([&] {
      compare(owner, [&] {
        cache.resize(clears ? 0 : cache.size());
        cache.push_back(k(keys));
        return at::cat(cache).sum(0);
      });
    });
  };
  EXPECT_EQ(warnings(true), "");
  EXPECT_TRUE(contains(warnings(false), {"empty cache"}));
}

TEST_F(Compare, BitsAreCountedForAContext) {
  const Tensor keys = at::randn({3, 2, 16, 32});
  const Single single("{num_bits: 4, keep_first: 4, " + kPerToken + "}");
  const auto at = [&](std::optional<int64_t> context) {
    return compare(
        single, [&] { return single.quantizer(keys); }, {.context = context});
  };
  EXPECT_TRUE(contains(printed(at({})), {"11.75 bits at 16 tokens"}));
  const Comparison longer = at(1024);
  EXPECT_EQ(longer.bits_per_value, (4 * 32 + 1020 * 5) / 1024.0);
  EXPECT_EQ(longer.quantizers[0].bits_per_value, 11.75);
  EXPECT_EQ(json::parse(longer.to_json())["context"], 1024);
  EXPECT_ERROR(at(0), "`context`");
}

const std::string kFourBitKeys =
    "{num_bits: 4, bias: {-2: null, -4: null}, "
    "block_sizes: {-1: 64, type: dynamic, signed_scale: true}, "
    "rotate: {enable: true, mode: rotate_back}}";

TEST_F(Compare, AMeanThatHasMovedAsksForCalibration) {
  const Tensor keys = at::randn({1, 2, 64, 64});
  keys.select(3, 3).add_(100);
  const Single single(kFourBitKeys, {keys});
  EXPECT_EQ(measure(single, keys).advice, "");
  keys.select(3, 7).add_(500);
  EXPECT_TRUE(contains(measure(single, keys).advice, {"calibrate", "means"}));
}

TEST_F(Compare, ARotationIsKeptWhereChannelScalesWouldAddNoise) {
  const Tensor keys = at::randn({1, 2, 256, 80});
  keys.select(3, 9).mul_(29);
  const QuantizerError rotated = measure(kFourBitKeys, keys);
  ASSERT_FALSE(rotated.outlier_channels.empty());
  ASSERT_LT(
      measure("{num_bits: 4, axis: [1, 3]}", keys).sqnr_db, rotated.sqnr_db);
  EXPECT_EQ(rotated.advice, "");
}

TEST_F(Compare, PaddingDoesNotCount) {
  const Single single("{num_bits: 4, constant_amax: 2}");
  const Tensor padded = torch::constant_pad_nd(keys, {0, 0, 0, 9}, 1e4);
  const Comparison masked = compare(single, [&] {
    const TokenMask mask((torch::arange(73) < 64).expand({2, 73}));
    return single.quantizer(padded);
  });
  const Comparison plain =
      compare(single, [&] { return single.quantizer(keys); });
  EXPECT_NEAR(masked.output.sqnr_db, plain.output.sqnr_db, 1e-9);
  EXPECT_EQ(masked.output.top1_agreement, plain.output.top1_agreement);
  EXPECT_EQ(
      masked.quantizers[0].median_sqnr_db, plain.quantizers[0].median_sqnr_db);
  EXPECT_EQ(masked.quantizers[0].clipped, plain.quantizers[0].clipped);
}

TEST_F(Compare, ThreadsLayoutsAndInferenceModeChangeNothing) {
  const Single single("{num_bits: 4, " + kPerToken + "}");
  const Tensor half = keys.to(torch::kBFloat16);
  const double expected = median_sqnr(half, single.quantizer(half));
  const c10::InferenceMode inference;
  const Comparison c = compare(single, [&] {
    std::vector<Tensor> parts = half.transpose(1, 2).chunk(8, 1);
    std::vector<std::thread> threads;
    for (Tensor& part : parts) {
      threads.emplace_back([&] {
        const c10::InferenceMode mode;
        part = single.quantizer(part, "bthd");
      });
    }
    std::ranges::for_each(threads, &std::thread::join);
    return torch::cat(parts, 1);
  });
  EXPECT_NEAR(c.quantizers[0].median_sqnr_db, expected, 1e-6);
}

TEST_F(Compare, AGrowingLastAxisIsPooledWithinEachHead) {
  const Single single("{num_bits: 4, constant_amax: 3}");
  std::vector<Tensor> steps;
  for (int64_t length = 2; length < 20; ++length) {
    steps.push_back(torch::randn({1, 3, 1, length}));
  }
  const Comparison c = compare(single, std::ssize(steps), [&](int64_t i) {
    return single.quantizer(steps[i]);
  });
  const Tensor seen = torch::cat(steps, -1).mT();
  EXPECT_NEAR(
      c.quantizers[0].median_sqnr_db,
      median_sqnr(seen, single.quantizer(seen)),
      1e-6);
}

#ifdef __GLIBC__
TEST_F(Compare, MemoryDoesNotGrowWithTheData) {
  const Single single("{num_bits: 4, constant_amax: 3}");
  const Tensor data = torch::randn({1, 256, 200, 1});
  for (const Tensor& cache : {data, data.mT()}) {
    std::vector<size_t> in_use(200);
    compare(single, 200, [&](int64_t step) {
      // Not mallinfo2, which glibc 2.28 lacks.
      const struct mallinfo heap = mallinfo();
      in_use[step] = heap.uordblks + heap.hblkhd;
      return single.quantizer(cache.slice(2, 0, step + 1).slice(3, 0, step + 1))
          .sum();
    });
    // Sums for each position would take 2 MB, and the inputs 20 MB.
    EXPECT_LT(in_use.back(), in_use[5] + 500'000);
  }
}
#endif

TEST_F(Compare, LayerQuantizersAreMeasuredToo) {
  struct Net : torch::nn::Module {
    torch::nn::Conv1d conv =
        register_module("conv", torch::nn::Conv1d(12, 6, 3));
    LayerQuantizers quantizers{*this, "conv", Layer::kConv};
  } net;
  net.conv->weight.detach()[4] *= 100;
  net.conv->bias.detach()[0] = 1e9;
  const int64_t line = __LINE__ + 1;
  const auto run = [&] { return net.quantizers(net.conv)(x); };
  quantize(net, Recipe::preset("8a8w"), run);
  std::map<std::string, QuantizerError> errors;
  // The clipped bias must not use up a warning that is given only once.
  const c10::WarningUtils::WarnAlways always;
  warnings_of([&] {
    for (const QuantizerError& error : compare(net, run).quantizers) {
      EXPECT_EQ(error.file, __FILE__);
      EXPECT_EQ(error.line, line);
      errors[error.name] = error;
    }
  });
  ASSERT_EQ(errors.size(), 4);
  const QuantizerError& weight = errors.at("conv.weight_quantizer");
  EXPECT_NEAR(
      weight.sqnr_db,
      sqnr(net.conv->weight, net.quantizers.weight(net.conv->weight)),
      1e-6);
  EXPECT_EQ(weight.outlier_channels.at(0).channel, 4);
  EXPECT_TRUE(contains(weight.advice, {"axis: [0]"}));
  EXPECT_DOUBLE_EQ(errors.at("conv.bias_quantizer").clipped, 1 / 6.0);
}

TEST_F(Compare, AdviceFitsAConvolutionsChannelsAndARotatedPair) {
  struct Net : Site {
    LayerQuantizers conv{*this, "conv", Layer::kConv};
  } net;
  const Tensor image = keys.clone();
  image.select(1, 1) += 500;
  const auto error_with = [&](const std::string& cfg) {
    const auto run = [&] { return net.conv.input(image); };
    quantize(
        net,
        Recipe::parse(
            "quant_cfg: [{quantizer_name: '*input*', cfg: " + cfg + "}]"),
        run);
    return compare(net, run).quantizers.at(0);
  };
  const QuantizerError before = error_with("{num_bits: 8}");
  EXPECT_EQ(before.offset_channels.at(0).channel, 1);
  EXPECT_FALSE(before.offset_channels.at(0).head);
  EXPECT_LT(before.median_sqnr_db, 3);
  EXPECT_GT(error_with(advised_cfg(before)).median_sqnr_db, 35);

  const Tensor huge = keys.clone();
  huge.select(-1, 3) *= 1000;
  const auto run = [&] { return net.k(huge) + net.v(keys); };
  quantize(net, Recipe::preset("nvfp4_rotate_kv"), run);
  const QuantizerError rotated = compare(net, run).quantizers.at(0);
  EXPECT_LT(rotated.median_sqnr_db, 0);
  EXPECT_EQ(rotated.outlier_channels.at(0).channel, 3);
  EXPECT_TRUE(contains(rotated.advice, {"stop rotating q"}));
}

TEST_F(Compare, EveryPresetWorksAtEveryRankBehindACollector) {
  Collector collector;
  const struct Owner {
    TensorQuantizer q{*this, "q_bmm_quantizer"};
    TensorQuantizer k{*this, "k_bmm_quantizer"};
    TensorQuantizer v{*this, "v_bmm_quantizer"};
  } owner;
  collector.close();
  for (const std::string& preset : Recipe::preset_names()) {
    for (const Tensor& input :
         {keys[0][0],
          keys[0].to(torch::kHalf),
          keys.to(torch::kDouble),
          keys.unsqueeze(0)}) {
      SCOPED_TRACE(preset + " at rank " + std::to_string(input.dim()));
      const auto run = [&] {
        return owner.q(input) * owner.k(input) + owner.v(input);
      };
      quantize(collector, Recipe::preset(preset), run);
      const Comparison c = compare(collector, run);
      EXPECT_GE(c.quantizers.size(), 2);
      for (const QuantizerError& error : c.quantizers) {
        EXPECT_GT(error.median_sqnr_db, preset == "int2_kv" ? 9 : 12);
        EXPECT_NEAR(error.median_sqnr_db, error.sqnr_db, 1.5);
        EXPECT_EQ(error.advice, "");
      }
    }
  }
}

TEST_F(Compare, JsonAndPageHoldAnyNameAsText) {
  struct Odd : torch::nn::Module {
    TensorQuantizer exact{*this, "<script>\"\\\n\xff&_k_bmm_quantizer"};
    TensorQuantizer coarse{*this, "v_bmm_quantizer"};
  } odd;
  const Tensor integers = torch::arange(-4., 4.).repeat({4, 1});
  quantize(odd, recipe_for_all("{num_bits: 4, constant_amax: 7}"));
  const Comparison c = compare(
      odd, [&] { return odd.exact(integers) + odd.coarse(integers / 3); });
  const json parsed = json::parse(c.to_json());
  EXPECT_EQ(parsed["version"], 1);
  EXPECT_EQ(parsed["output"]["kl_divergence"], *c.output.kl_divergence);
  EXPECT_EQ(parsed["quantizers"][0]["name"], "v_bmm_quantizer");
  EXPECT_EQ(parsed["quantizers"][0]["file"], __FILE__);
  EXPECT_EQ(
      parsed["quantizers"][1]["name"], "<script>\"\\\n\uFFFD&_k_bmm_quantizer");
  EXPECT_EQ(
      parsed["quantizers"][1]["sqnr_db"], std::numeric_limits<double>::max());
  EXPECT_TRUE(contains(printed(c), {"<script>\"\\ \xff&", " inf "}));

  c.save_html(path("report.html"));
  const std::string page = read(path("report.html"));
  EXPECT_TRUE(contains(
      page,
      {"&#60;script&#62;&#34;",
       "prefers-color-scheme: dark",
       "<svg",
       "<h3>Keys",
       "<h3>Values",
       "constant_amax: 7"}));
  for (const char* absent : {"<script", "\xff", "://", "url(", "href", "nan"}) {
    EXPECT_EQ(occurrences(page, absent), 0) << absent;
  }
  EXPECT_EQ(occurrences(page, "src="), occurrences(page, "src=\"data:"));
  EXPECT_ERROR(c.save_html(path("absent/report.html")), "absent");
}

TEST_F(Compare, ThePageOfALargeModelStaysSmall) {
  torch::nn::Module layers;
  std::vector<std::shared_ptr<Site>> sites;
  for (int i = 0; i < 80; ++i) {
    sites.push_back(
        layers.register_module(std::to_string(i), std::make_shared<Site>()));
  }
  quantize(layers, Recipe::preset("int8_per_token_kv"));
  const Tensor wide = torch::randn({1, 8, 4, 128});
  wide[0][3][2][100] = -50;
  compare(layers, [&] {
    Tensor sum = torch::zeros_like(wide);
    for (const auto& site : sites) {
      sum += site->k(wide) + site->v(wide);
    }
    return sum;
  }).save_html(path("report.html"));
  const std::string page = read(path("report.html"));
  EXPECT_EQ(occurrences(page, "<img"), 160);
  EXPECT_EQ(occurrences(page, "largest 50 in head 3 channel 100"), 160);
  EXPECT_EQ(occurrences(page, "<circle"), 160);
  EXPECT_LT(page.size(), 600'000);
}

TEST_F(Compare, TheSummaryNamesNewKeysAndARecipeFileOnce) {
  const auto file = write(
      "my (old) recipe.yaml",
      "quant_cfg:\n"
      "  - quantizer_name: '*[kv]_bmm_quantizer'\n"
      "    cfg: {num_bits: 4, keep_first: 4, keep_last: 16, block_sizes:\n"
      "      {-1: 8, type: dynamic, scale_bits: e5m10, signed_scale: true}}\n");
  quantize(model, Recipe::load(file));
  const std::string table = summary(model);
  EXPECT_TRUE(contains(
      table,
      {"int4, fp16 scale, signed scale",
       "block 8, first 4 exact, last 16 exact"}));
  EXPECT_EQ(occurrences(table, "(my (old) recipe.yaml:2)"), 4);
  EXPECT_EQ(occurrences(table, file.string()), 1);
}

// As in a mirror. This comes last, since it renames the rest of the file.
TEST_F(Compare, TheSourceIsTheOneThatALineDirectiveNames) {
  const Single single("{type: dynamic}");
#line 41 "/home/caf\xe9/attention.cpp"
  const Comparison c = compare(single, [&] { return single.quantizer(x); });
  const json entry = json::parse(c.to_json())["quantizers"][0];
  EXPECT_EQ(entry["file"], "/home/caf\uFFFD/attention.cpp");
  EXPECT_EQ(entry["line"], 41);
  EXPECT_TRUE(contains(printed(c), {" attention.cpp:41", "in /home/caf\xe9/"}));
}

} // namespace
} // namespace attnquant::test
