#include "support.h"

namespace attnquant::test {
namespace {

class Calibration : public Test {
 protected:
  Model model;
  const Tensor x = at::randn({2, 6, 32});
  const Recipe fp8 = Recipe::preset("fp8_kv");
};

const std::string kCalibrators[] = {
    "max",
    "min_max",
    "moving_average",
    "percentile",
    "{method: entropy, stride: 64}",
    "{method: mse, stride: 64}",
    "mse_search"};

TEST_F(Calibration, DataPassesUnchangedAndAWarmUpCountsForNothing) {
  Single single;
  single.quantizer(x * 100);
  for (const double factor : {10.0, 1.0}) {
    const Tensor batch = x * factor;
    quantize(single, fp8, [&] {
      EXPECT_TRUE(single.quantizer(batch).is_same(batch));
    });
    EXPECT_BITS(single.quantizer.amax(), batch.abs().max());
    single.quantizer(x * 100);
  }
  reset_quantizers(single);
  EXPECT_TRUE(single.quantizer(x).is_same(x));
}

TEST_F(Calibration, AQuantizerNeverReachedIsNamed) {
  const std::string error =
      error_of([&] { quantize(model, fp8, [&] { model.a->forward(x); }); });
  EXPECT_TRUE(contains(error, {"b.k_bmm_quantizer", "b.v_bmm_quantizer"}));
  EXPECT_FALSE(contains(error, {"a.k_bmm_quantizer"}));
  EXPECT_FALSE(model.a->k_bmm_quantizer.is_enabled());
  EXPECT_ERROR(quantize(model, fp8), "calibration loop", "a.k_bmm_quantizer");

  quantize(model, Recipe::preset("mxfp4_kv"));
  EXPECT_TRUE(model.a->k_bmm_quantizer.is_enabled());
}

TEST_F(Calibration, ALoopThatThrowsLeavesTheModelAsItWas) {
  model.calibrate(Recipe::preset("int8_kv"), x);
  const Tensor expected = model.forward(x);
  const std::string table = summary(model);
  const auto loop = [&] {
    model.forward(x * 2);
    model.forward(x * 3);
    throw std::range_error("batch 3");
  };
  EXPECT_THROW(quantize(model, fp8, loop), std::range_error);
  EXPECT_EQ(summary(model), table);
  EXPECT_BITS(model.forward(x), expected);
}

TEST_F(Calibration, NanOrInfNamesTheQuantizer) {
  for (const float bad : {NAN, -INFINITY}) {
    Tensor batch = x.clone();
    batch[1][3][7] = bad;
    for (const std::string& calibrator : kCalibrators) {
      EXPECT_ERROR(
          Single("{calibrator: " + calibrator + "}", {x, batch, x}),
          "k_bmm_quantizer",
          "NaN or inf");
    }
    on_every_path([&](const PutOnPath& place) {
      for (const char* cfg :
           {"{axis: 1}", "{axis: -1}", "{bias: {-2: null}}"}) {
        EXPECT_ERROR(Single(cfg, {place(x), place(batch)}), "NaN or inf");
      }
    });
  }
}

TEST_F(Calibration, ATokenMaskKeepsPaddingOut) {
  // One row is padded on the left and one on the right.
  const Tensor mask = at::tensor({0, 0, 1, 1, 1, 1, 1, 1, 1, 0}).view({2, 5});
  const Tensor keys = at::randn({2, 3, 5, 16});
  const Tensor real =
      at::cat({keys[0].slice(1, 2), keys[1].slice(1, 0, 4)}, 1).unsqueeze(0);
  const auto masked = [&](const std::string& cfg,
                          const Tensor& batch,
                          const char* layout = "") {
    Single single;
    quantize(single, recipe_for_all(cfg), [&] {
      const TokenMask guard(mask);
      single.quantizer(batch, layout);
      const TokenMask only_padding(mask * 0);
      single.quantizer(batch, layout);
    });
    return single.quantizer;
  };
  for (const float pad : {1e4f, NAN}) {
    const Tensor padded = keys.masked_fill(mask.view({2, 1, 5, 1}) == 0, pad);
    for (const std::string& calibrator : kCalibrators) {
      const std::string cfg = "{num_bits: 4, calibrator: " + calibrator + "}";
      EXPECT_BITS(
          masked(cfg, padded).amax(), Single(cfg, {real}).quantizer.amax())
          << cfg;
    }
    for (const std::string method : {"mean", "max_min"}) {
      const std::string cfg =
          "{bias: {-2: null, -4: null, method: " + method + "}}";
      EXPECT_TRUE(masked(cfg, padded)
                      .bias()
                      .allclose(Single(cfg, {real}).quantizer.bias(), 0, 1e-6));
    }
    const Tensor amax = real.abs().max();
    EXPECT_BITS(masked("{num_bits: 8}", padded.flatten(0, 1)).amax(), amax);
    EXPECT_BITS(masked("{num_bits: 8}", padded.mT(), "...dt").amax(), amax);
  }
  EXPECT_ERROR(
      masked("{num_bits: 8}", keys.slice(2, 1)), "k_bmm_quantizer", "[2, 5]");
  EXPECT_ERROR(TokenMask((mask - 1) * 1e9), "additive");
}

TEST_F(Calibration, ATokenMaskCanNameItsQuantizers) {
  quantize(model, fp8, [&] {
    const TokenMask guard(at::arange(6) < 2, "a.k_*");
    for (const auto& [name, quantizer] : named_quantizers(model)) {
      quantizer(x);
    }
  });
  EXPECT_BITS(model.a->k_bmm_quantizer.amax(), x.slice(1, 0, 2).abs().max());
  EXPECT_BITS(model.a->v_bmm_quantizer.amax(), x.abs().max());
}

TEST_F(Calibration, ErrorDrivenCalibratorsBeatTheMaximum) {
  const Tensor data = at::randn({4, 64, 64});
  const auto error = [&](const std::string& cfg) {
    const Single single("{num_bits: 4, " + cfg + "}", {data[0], data});
    return (single.quantizer(data) - data).square().mean().item<float>();
  };
  // The best uniform 4-bit grid for a unit Gaussian has an error near 0.0115.
  EXPECT_GT(error("calibrator: max"), 0.025);
  EXPECT_LT(error("calibrator: mse"), 0.0125);
  EXPECT_LT(error("calibrator: mse_search"), 0.0125);
  EXPECT_LT(error("axis: -1, calibrator: mse_search"), error("axis: -1"));
}

TEST_F(Calibration, AHistogramSurvivesATinyFirstBatch) {
  const Tensor data = at::rand({100000});
  const Single single(
      "{calibrator: {method: percentile, percentile: 90}}",
      {at::zeros({4}), at::full({4}, 1e-6), data});
  EXPECT_NEAR(single.quantizer.amax().item<float>(), 0.9, 0.005);
}

TEST_F(Calibration, ASearchSaysThatItRunsTheLoopTwice) {
  Single single;
  bool exhausted = false;
  const auto once = [&] {
    if (!std::exchange(exhausted, true)) {
      single.quantizer(x);
    }
  };
  EXPECT_ERROR(
      quantize(single, recipe_for_all("{calibrator: mse_search}"), once),
      "twice",
      "k_bmm_quantizer");
}

TEST_F(Calibration, ObserversUpdateUntilTheyAreFrozen) {
  const Tensor ones = at::ones({2, 4});
  Single single(
      "{calibrator: {method: moving_average, averaging_constant: 0.5}}",
      {ones});
  unfreeze_observers(single);
  // The call observes first, so 5 is clipped to the new range.
  EXPECT_FLOAT_EQ(single.quantizer(ones * 5).max().item<float>(), 3);
  EXPECT_TRUE(contains(summary(single), {"observing"}));
  EXPECT_ERROR(single.quantizer(ones * NAN), "NaN");
  freeze_observers(single);
  single.quantizer(ones * 100);
  EXPECT_EQ(single.quantizer.amax().item<float>(), 3);

  EXPECT_ERROR(unfreeze_observers(model), "quantize first");
  EXPECT_ERROR(
      unfreeze_observers(Single("{calibrator: percentile}", {x})),
      "k_bmm_quantizer",
      "percentile");
}

TEST_F(Calibration, ClippedGradientsFollowTheBiasAndTheGroups) {
  const Tensor seen = at::tensor({9.f, -2.f, 11.f, 2.f}).view({2, 2});
  const Single single(
      "{axis: -1, bias: {-2: null}, pass_through_bwd: false}", {seen});
  const Tensor leaf =
      at::tensor({10.5f, 1.5f, 8.5f, -2.5f}).view({2, 2}).requires_grad_();
  single.quantizer(leaf).sum().backward();
  EXPECT_BITS(leaf.grad().flatten(), at::tensor({1.f, 1.f, 0.f, 0.f}));
}

/// Looks up the class that was stored under a query's key.
struct Lookup : torch::nn::Module {
  Tensor forward(
      const Tensor& query, const Tensor& keys, const Tensor& values) {
    const Tensor scores = to_q(query).matmul(k_bmm_quantizer(to_k(keys)).mT());
    return to_class(scores.softmax(-1).matmul(v_bmm_quantizer(to_v(values))))
        .squeeze(1);
  }

  torch::nn::Linear to_q = register_module("q", torch::nn::Linear(8, 8));
  torch::nn::Linear to_k = register_module("k", torch::nn::Linear(8, 8));
  torch::nn::Linear to_v = register_module("v", torch::nn::Linear(8, 4));
  torch::nn::Linear to_class = register_module("c", torch::nn::Linear(4, 8));
  TensorQuantizer k_bmm_quantizer{*this, "k_bmm_quantizer"};
  TensorQuantizer v_bmm_quantizer{*this, "v_bmm_quantizer"};
};

TEST_F(Calibration, TrainingRecoversWhatQuantizationLost) {
  Lookup lookup;
  const auto run = [&](int64_t batch) {
    const Tensor keys = at::randn({batch, 4, 8}).sign();
    const Tensor classes = at::randint(8, {batch, 4}, at::kLong);
    const Tensor values = at::one_hot(classes, 8).to(at::kFloat);
    return std::pair(
        lookup.forward(keys.slice(1, 0, 1), keys, values),
        classes.select(1, 0));
  };
  const auto train = [&](int steps) {
    torch::optim::Adam optimizer(lookup.parameters(), 0.02);
    for (int step = 0; step < steps; ++step) {
      const auto [logits, labels] = run(128);
      optimizer.zero_grad();
      at::cross_entropy_loss(logits, labels).backward();
      optimizer.step();
    }
  };
  const auto accuracy = [&] {
    const auto [logits, labels] = run(4000);
    return (logits.argmax(-1) == labels).to(at::kFloat).mean().item<float>();
  };

  train(200);
  const float in_float = accuracy();
  quantize(
      lookup, recipe_for_all("{num_bits: 2, calibrator: moving_average}"), [&] {
        run(128);
      });
  const float after_calibration = accuracy();
  unfreeze_observers(lookup);
  train(300);
  freeze_observers(lookup);
  train(100);
  const float after_training = accuracy();
  std::cout << "accuracy: float " << in_float << ", calibrated "
            << after_calibration << ", trained " << after_training << "\n";
  EXPECT_GT(in_float, 0.95);
  EXPECT_LT(after_calibration, in_float - 0.1);
  EXPECT_GT(after_training, in_float - (in_float - after_calibration) / 2);
}

TEST_F(Calibration, PaddedKeysStayOutOfTheScores) {
  torch::nn::Module owner;
  const TensorQuantizer scores(owner, "scores_quantizer");
  const Tensor x = torch::full({1, 2, 4, 4}, 1e4);
  x.slice(2, 0, 3).slice(3, 0, 3).fill_(5);
  quantize(owner, recipe_for_all("{num_bits: 8}"), [&] {
    const TokenMask mask(torch::tensor({1, 1, 1, 0}));
    scores(x);
  });
  EXPECT_EQ(scores.amax().item<float>(), 5);
}

TEST_F(Calibration, AnAffineRangeHasAnAmax) {
  const Single single("{qscheme: affine}", {torch::tensor({-3.0f, 2.0f})});
  EXPECT_EQ(single.quantizer.amax().item<float>(), 3);
}

TEST_F(Calibration, TheAlgorithmsOptionsReachTheWeights) {
  torch::nn::Module owner;
  const LayerQuantizers up(owner, "up", Layer::kLinear);
  const Tensor w = torch::randn({8, 32});
  const std::string rule = "quant_cfg: [{regex: weight, cfg: {num_bits: 3}}]\n";
  const auto amax_with = [&](const std::string& options) {
    warnings_of([&] {
      quantize(
          owner,
          Recipe::parse(rule + "algorithm: {method: mse" + options + "}"),
          [&] { up.weight(w); });
    });
    return up.weight(w).abs().max().item<float>();
  };
  const float largest = w.abs().max().item<float>();
  EXPECT_GT(std::abs(amax_with("") - largest), 0.01);
  EXPECT_NEAR(
      amax_with(", start_multiplier: 1, stop_multiplier: 1"), largest, 1e-5);
  EXPECT_ERROR(
      Recipe::parse(rule + "algorithm: {method: mse, bogus: 1}"), "bogus");
}

} // namespace
} // namespace attnquant::test
