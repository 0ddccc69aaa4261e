// Built with the runtime's sources under ThreadSanitizer, where there is one.
#include <attnquant/attnquant.h>

#include <gtest/gtest.h>
#include <torch/nn/module.h>
#include <torch/nn/modules/linear.h>

#include <thread>

namespace attnquant::test {
namespace {

constexpr int kThreads = 8;

struct Owner : torch::nn::Module {
  TensorQuantizer quantizer{*this, "k_bmm_quantizer"};
};

Recipe recipe_with(const std::string& cfg) {
  return Recipe::parse("quant_cfg: [{regex: k, cfg: " + cfg + "}]");
}

void in_threads(const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back(work, i);
  }
}

class Threads : public testing::Test {
 protected:
  Threads() {
    at::manual_seed(0);
    for (int i = 0; i < 4 * kThreads; ++i) {
      batches.push_back(at::randn({1, 2, 8, 32}) * (1 + i));
    }
  }

  void feed(const Owner& owner, int thread) const {
    const TokenMask mask(at::arange(8) != thread);
    for (size_t i = thread; i < batches.size(); i += kThreads) {
      owner.quantizer(batches[i]);
    }
  }

  std::vector<at::Tensor> batches;
};

TEST_F(Threads, MaxAndMinMaxGiveTheSerialResult) {
  for (const char* cfg :
       {"{num_bits: e4m3}", "{axis: [1, 3]}", "{qscheme: affine, axis: 1}"}) {
    Owner serial;
    quantize(serial, recipe_with(cfg), [&] {
      for (int thread = 0; thread < kThreads; ++thread) {
        feed(serial, thread);
      }
    });
    Owner shared;
    quantize(shared, recipe_with(cfg), [&] {
      in_threads([&](int thread) { feed(shared, thread); });
    });
    in_threads([&](int thread) {
      const at::Tensor& x = batches[thread + 3 * kThreads];
      EXPECT_TRUE(shared.quantizer(x).equal(serial.quantizer(x))) << cfg;
    });
  }
}

TEST_F(Threads, EveryObserverTakesThreads) {
  for (const char* cfg :
       {"{calibrator: percentile}",
        "{calibrator: {method: mse_search, step_size: 1}}",
        "{calibrator: moving_average, bias: {-2: null}, rotate: true}"}) {
    Owner owner;
    quantize(owner, recipe_with(cfg), [&] {
      in_threads([&](int thread) { feed(owner, thread); });
    });
    const at::Tensor amax = owner.quantizer.amax();
    EXPECT_GT(amax.item<float>(), 1);
    in_threads([&](int thread) { owner.quantizer(batches[thread] * 1000); });
    EXPECT_TRUE(owner.quantizer.amax().equal(amax)) << cfg;
  }
}

TEST_F(Threads, UnfrozenObserversLoseNoUpdate) {
  Owner owner;
  quantize(owner, recipe_with("{num_bits: 8}"), [&] { feed(owner, 0); });
  unfreeze_observers(owner);
  in_threads([&](int thread) {
    owner.quantizer(at::full({2, 16}, 1000.0 + thread));
    summary(owner);
  });
  freeze_observers(owner);
  EXPECT_EQ(owner.quantizer.amax().item<float>(), 1007);
}

TEST_F(Threads, LayersCalibrateRunAndTrain) {
  torch::nn::Module owner;
  const LayerQuantizers quantizers{owner, "up", Layer::kLinear};
  const torch::nn::Linear up(32, 4);
  const at::Tensor weight = up->weight.clone();
  const auto run = [&](int thread) {
    const at::NoGradGuard no_grad;
    return quantizers(up)(batches[thread]);
  };
  quantize(owner, Recipe::preset("8a8w"), [&] { in_threads(run); });
  const at::Tensor expected = run(0);
  in_threads([&](int) { EXPECT_TRUE(run(0).equal(expected)); });
  unfreeze_observers(owner);
  in_threads(run);
  EXPECT_TRUE(up->weight.equal(weight));
}

TEST_F(Threads, EachThreadCalibratesItsOwnModel) {
  in_threads([&](int thread) {
    Collector collector;
    const Owner owner;
    quantize(collector, Recipe::preset("fp8_kv"), [&] {
      owner.quantizer(batches[thread]);
    });
    EXPECT_EQ(named_quantizers(collector).size(), 1);
    EXPECT_TRUE(owner.quantizer.amax().equal(batches[thread].abs().max()));
  });
}

TEST_F(Threads, ShareAFilledCacheAndGrowTheirOwn) {
  Owner owner;
  KvCache shared(owner.quantizer, owner.quantizer);
  shared.append(batches[0], batches[1]);
  quantize(owner, recipe_with("{constant_amax: 5, keep_last: 2}"));
  const at::Tensor expected = KvCache(shared).attend(batches[2]);
  in_threads([&](int) {
    EXPECT_TRUE(shared.attend(batches[2]).equal(expected));
    KvCache own = shared;
    own.append(batches[3], batches[3]);
    own.attend(batches[2]);
    cache_usage(owner);
  });
  EXPECT_EQ(cache_usage(owner).fused_calls, 1 + 2 * kThreads);
  EXPECT_EQ(cache_usage(owner).bytes, shared.nbytes());
}

TEST_F(Threads, ShareAPackedPrefixAndABuffer) {
  torch::nn::Module owner;
  const TensorQuantizer k{owner, "k_bmm_quantizer", Placement::kPacked};
  quantize(
      owner, recipe_with("{constant_amax: 5, keep_first: 1, keep_last: 2}"));
  // The second part leaves room behind it, which the threads compete for.
  const at::Tensor floats = at::cat(batches, 2).slice(2, 0, 100);
  const at::Tensor prefix =
      at::cat({k(floats.slice(2, 0, 99)), k(floats.slice(2, 99))}, 2);
  const at::Tensor buffer = at::zeros({kThreads, 2, 108, 32});
  packable(buffer).slice(2, 0, 100).copy_(prefix);
  in_threads([&](int thread) {
    const at::Tensor& x = batches[thread];
    at::Tensor own = prefix;
    for (int64_t t = 0; t < 8; ++t) {
      const at::Tensor token = k(x.narrow(2, t, 1));
      own = at::cat({own, token}, 2);
      packable(buffer).narrow(0, thread, 1).narrow(2, 100 + t, 1).copy_(token);
      at::scaled_dot_product_attention(x, own, own);
      x.matmul(prefix.mT());
    }
    const at::Tensor expected = unpack(k(at::cat({floats, x}, 2)));
    EXPECT_TRUE(unpack(own).equal(expected));
    EXPECT_TRUE(unpack(buffer[thread]).equal(expected[0]));
  });
  EXPECT_TRUE(unpack(prefix).equal(unpack(k(floats))));
  EXPECT_EQ(cache_usage(owner).fused_calls, 16 * kThreads);
}

} // namespace
} // namespace attnquant::test
