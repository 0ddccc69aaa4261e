// The samples that need more than the fixture, or promise more than to run.
// test_cpp.py writes each to a file named "PAGE#HEADING", with ".2" for the
// second under one heading, and makes a test of any that is not included here.
#include "fixture.h"

using attnquant::Recipe;
using attnquant::TensorQuantizer;
using torch::Tensor;
namespace F = torch::nn::functional;

namespace {

TensorQuantizer find(attnquant::ModelRef model, const std::string& name) {
  for (const auto& [found, quantizer] : attnquant::named_quantizers(model)) {
    if (found == name) {
      return quantizer;
    }
  }
  throw std::invalid_argument("no quantizer is called " + name);
}

Tensor key_range(attnquant::ModelRef model) {
  return find(model, "blocks.0.attn.k_bmm_quantizer").amax();
}

/// Expects 8-bit quantizers to move the result of `call` a little.
void expect_rounds(
    attnquant::ModelRef model,
    const std::string& preset,
    const std::function<Tensor()>& call) {
  const Tensor exact = call();
  attnquant::quantize(model, Recipe::preset(preset), call);
  EXPECT_FALSE(call().equal(exact));
  EXPECT_LT(((call() - exact).norm() / exact.norm()).item<float>(), 0.1);
}

/// What the pieces of a `forward` refer to.
struct Operands : torch::nn::Module {
  Tensor q = torch::randn({2, 8, 16}), k = torch::randn({2, 8, 16});
  Tensor v = torch::randn({2, 8, 16}), mask = torch::zeros({8, 8});
  TensorQuantizer q_bmm_quantizer{*this, "q_bmm_quantizer"};
  TensorQuantizer k_bmm_quantizer{*this, "k_bmm_quantizer"};
  TensorQuantizer v_bmm_quantizer{*this, "v_bmm_quantizer"};
};

TEST_F(Sample, Calibrating) {
#include "docs/runtime.md#the-runtime"
  EXPECT_GT(key_range(*model).item<float>(), 0);
  EXPECT_TRUE(std::filesystem::exists("quantizers.safetensors"));
}

TEST_F(Sample, QuantizerByHand) {
#include "docs/runtime.md#tensorquantizer"
  AttentionImpl attention;
  const Operands x;
  expect_rounds(
      attention, "int8_kv", [&] { return attention.scores(x.q, x.k); });
}

TEST_F(Sample, StockModule) {
#include "docs/stock-modules.md#libtorchs-own-attention-modules"
  ClassifierImpl classifier;
  classifier.eval();
  const Tensor x = torch::randn({8, 2, 64});
  expect_rounds(classifier, "int8_kv", [&] { return classifier.forward(x); });
  EXPECT_TRUE(find(classifier, "encoder.layers.0.self_attn.k_bmm_quantizer")
                  .is_enabled());
}

#include "docs/free-functions.md#what-the-tool-writes"

TEST_F(Sample, FreeFunction) {
  const Tensor prompt = torch::randn({1, 2, 8, 16});
  const int layer_count = 2;
#include "docs/free-functions.md#free-functions-and-scopes"
  EXPECT_TRUE(
      find(attnquant::free_quantizers(), "layers.0.attend.k_bmm_quantizer")
          .amax()
          .equal(prompt.abs().max()));
}

struct Engine {
  explicit Engine(int64_t) {}
  Tensor run(const Tensor& x) const {
    return k_bmm_quantizer(x);
  }
  TensorQuantizer k_bmm_quantizer{*this, "k_bmm_quantizer"};
};

TEST_F(Sample, Collector) {
  const int64_t options = 0;
  const Tensor prompt = torch::full({4, 8}, 2.5);
#include "docs/runtime.md#owners-that-are-no-module"
  EXPECT_EQ(engine.k_bmm_quantizer.amax().item<float>(), 2.5);
}

TEST_F(Sample, Padding) {
  const std::vector<std::pair<Tensor, Tensor>> batches = {
      {test_batch, torch::arange(test_batch.size(1)) < 2}};
#include "docs/runtime.md#padding"
  const Tensor masked = key_range(*model);
  attnquant::quantize(
      *model, recipe, [&] { model->forward(test_batch.slice(1, 0, 2)); });
  EXPECT_TRUE(masked.allclose(key_range(*model)));
}

TEST_F(Sample, Training) {
  const Tensor first_batch = test_batch.slice(1, 0, 2);
  Tensor first_range;
  const auto train = [&](gpt::Model& trained) {
    first_range = key_range(trained);
    trained.forward(test_batch).square().mean().backward();
  };
#include "docs/runtime.md#training"
  EXPECT_GT(key_range(*model).item<float>(), first_range.item<float>());
  EXPECT_TRUE(model->blocks[0]->attn->k_proj->weight.grad().any().item<bool>());
}

TEST_F(Sample, RecipeInCode) {
#include "docs/recipes.md#in-c"
  apply(recipe);
  EXPECT_EQ(key_range(*model).numel(), gpt::kHeads);
  EXPECT_FALSE(find(*model, "blocks.1.attn.q_bmm_quantizer").is_enabled());
}

TEST_F(Sample, State) {
  apply(recipe);
  const Tensor before = run();
#include "docs/runtime-files.md#state"
  EXPECT_TRUE(run().equal(before));
}

TEST_F(Sample, Shards) {
  apply(recipe);
  const Tensor whole = run();
  for (int rank : {0, 1}) {
    attnquant::quantize(
        *model, recipe, [&] { model->forward(calibration_batches[rank]); });
    attnquant::save_state(*model, c10::str("rank", rank, ".safetensors"));
  }
#include "docs/runtime-files.md#sharded-calibration"
  attnquant::load_state(*model, "all.safetensors");
  EXPECT_TRUE(run().equal(whole));
}

TEST_F(Sample, Export) {
  apply(recipe);
#include "docs/runtime-files.md#scales-for-serving-engines"
  const std::string file =
      c10::str(std::ifstream("kv_scales.safetensors").rdbuf());
  EXPECT_NE(file.find("\"model.blocks.0.attn.k_proj.k_scale\""), file.npos);
}

TEST_F(Sample, Codes) {
  Operands x;
  attnquant::quantize(x, recipe, [&] {
    x.k_bmm_quantizer(x.k);
    x.v_bmm_quantizer(x.v);
  });
  const TensorQuantizer& k_bmm_quantizer = x.k_bmm_quantizer;
  Tensor cache;
  for (const Tensor& k : x.k.split(1, -2)) {
#include "docs/codes.md#real-codes"
    EXPECT_TRUE(keys.equal(k_bmm_quantizer(x.k.slice(-2, 0, keys.size(-2)))));
  }
  EXPECT_EQ(cache.nbytes(), static_cast<size_t>(x.k.numel()));
}

TEST_F(Sample, KvCache) {
  const Tensor q = torch::randn({1, 4, 200, 64});
  const Tensor k = torch::randn({1, 2, 200, 64}), v = torch::randn_like(k);
#include "docs/kv-cache.md#a-small-fast-kv-cache"
#include "docs/kv-cache.md#a-small-fast-kv-cache.2"
  const attnquant::CacheUsage usage = attnquant::cache_usage(attention);
  EXPECT_LT(usage.bytes, usage.float_bytes / 5);
  EXPECT_EQ(usage.fused_calls, 1);
}

TEST_F(Sample, Packed) {
  const Tensor q = torch::randn({1, 2, 1, 64});
  const Tensor k = torch::randn({1, 2, 256, 64}), v = torch::randn_like(k);
#include "docs/packed.md#your-own-cache-packed"
#include "docs/packed.md#your-own-cache-packed.2"
  const attnquant::CacheUsage usage = attnquant::cache_usage(attention);
  EXPECT_LT(usage.bytes, usage.float_bytes / 5);
  EXPECT_EQ(usage.fused_calls, 1);
  EXPECT_LT(((floats - k).norm() / k.norm()).item<float>(), 0.2);
}

TEST_F(Sample, KvCacheWithPadding) {
  const Operands x;
  attnquant::KvCache cache(x.k_bmm_quantizer, x.v_bmm_quantizer);
  const Tensor q = x.q.unsqueeze(1), k = x.k.unsqueeze(1), v = x.v.unsqueeze(1);
  const Tensor is_real = torch::arange(8).expand({2, 8}) >= 3;
#include "docs/kv-cache.md#padding"
  EXPECT_TRUE(y.select(2, 3).allclose(v.select(2, 3), 1e-4, 1e-6));
}

TEST_F(Sample, Prefill) {
  const auto prefill = model;
  const auto decoder = std::make_shared<torch::nn::Module>();
  const auto inner =
      decoder->register_module("model", std::make_shared<gpt::Model>());
  attnquant::quantize(*decoder, recipe, [&] { inner->forward(test_batch); });
#include "docs/codes.md#a-separate-prefill-model"
  EXPECT_TRUE(key_range(*prefill).equal(key_range(*inner)));
}

TEST_F(Sample, Layer) {
#include "docs/layers.md#layerquantizers"
  MlpImpl mlp;
  const Tensor x = torch::randn({4, 64});
  expect_rounds(mlp, "8a8w", [&] { return mlp.forward(x); });
}

TEST_F(Sample, FunctionalLayer) {
  torch::nn::Module owner;
  const attnquant::LayerQuantizers q(owner, "w", attnquant::Layer::kLinear);
  const Tensor x = torch::randn({4, 16}), w = torch::randn({8, 16});
  const Tensor b = torch::randn({8});
  expect_rounds(owner, "8a8w", [&] {
    return
#include "docs/layers.md#layerquantizers.2"
        ;
  });
}

TEST_F(Sample, ScoresWeightsAndContext) {
  struct Attention : Operands {
    Tensor forward() const {
#include "docs/annotators.md#scores-weights-and-context"
    }
    TensorQuantizer scores_quantizer{*this, "scores_quantizer"};
    TensorQuantizer p_bmm_quantizer{*this, "p_bmm_quantizer"};
    TensorQuantizer context_quantizer{*this, "context_quantizer"};
  } attention;
  expect_rounds(attention, "16a8w", [&] { return attention.forward(); });
}

Tensor attend(Tensor q, Tensor k, Tensor v, Tensor mask) {
  return torch::scaled_dot_product_attention(q, k, v, mask);
}

TEST_F(Sample, AroundAHelper) {
  struct Attention : Operands {
    Tensor forward() const {
#include "docs/rewrite.md#helpers-and-lambdas"
    }
  } attention;
  expect_rounds(attention, "int8_kv", [&] { return attention.forward(); });
}

Tensor rotate(const Tensor& x) {
  return x.roll(1, -1);
}

#include "docs/findings.md#helper-changes-operand"

TEST_F(Sample, IntoAHelper) {
  const Operands x;
  expect_rounds(x, "int8_kv", [&] {
    return attend(
        x.q, x.k, x.v, x.q_bmm_quantizer, x.k_bmm_quantizer, x.v_bmm_quantizer);
  });
}

} // namespace
