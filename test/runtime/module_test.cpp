// Living inside someone's module.
#include "support.h"

namespace attnquant::test {
namespace {

class InModule : public Test {
 protected:
  Model model;
  const Tensor x = at::randn({2, 6, 32});
  const Recipe fp8 = Recipe::preset("fp8_qkv");
};

struct Original : torch::nn::Module {
  torch::nn::Linear qkv = register_module("qkv", torch::nn::Linear(32, 96));
};

TEST_F(InModule, OffReturnsTheInputItself) {
  const Single single;
  EXPECT_TRUE(single.quantizer(x).is_same(x));
  EXPECT_TRUE(single.quantizer(x, "no layout").is_same(x));
  EXPECT_FALSE(single.quantizer(Tensor()).defined());
  EXPECT_FALSE(single.quantizer.is_enabled());
  EXPECT_FALSE(single.quantizer.amax().defined());
}

TEST_F(InModule, ParametersBuffersAndRandomStreamAreUnchanged) {
  torch::manual_seed(1);
  const Original original;
  const Tensor next = at::rand({4});
  torch::manual_seed(1);
  AttentionImpl rewritten;
  quantize(rewritten, fp8, [&] { rewritten.forward(x); });
  EXPECT_BITS(at::rand({4}), next);
  EXPECT_EQ(
      rewritten.named_parameters().keys(), original.named_parameters().keys());
  EXPECT_TRUE(rewritten.named_buffers().is_empty());
  EXPECT_EQ(rewritten.name(), "attnquant::test::AttentionImpl");
}

TEST_F(InModule, CheckpointsLoadInBothDirections) {
  auto original = std::make_shared<Original>();
  model.calibrate(fp8, x);
  std::stringstream before;
  torch::save(original, before);
  torch::load(model.a, before);
  EXPECT_BITS(model.a->qkv->weight, original->qkv->weight);
  EXPECT_TRUE(model.a->k_bmm_quantizer.is_enabled());

  std::stringstream after;
  torch::save(model.b, after);
  torch::load(original, after);
  EXPECT_BITS(original->qkv->weight, model.b->qkv->weight);
}

TEST_F(InModule, CalibratingANestedCloneLeavesTheOriginal) {
  model.calibrate(fp8, x);
  const Tensor expected = model.forward(x);
  const auto copy = std::dynamic_pointer_cast<Model>(model.clone());
  EXPECT_BITS(copy->forward(x), expected);

  copy->calibrate(Recipe::preset("int8_kv"), x * 3);
  EXPECT_FALSE(copy->forward(x).equal(expected));
  EXPECT_FALSE(copy->b->q_bmm_quantizer.is_enabled());
  EXPECT_BITS(model.forward(x), expected);
}

TEST_F(InModule, ACloneThatGoesOnObservingLeavesTheOriginal) {
  model.calibrate(fp8, x);
  unfreeze_observers(model);
  const Tensor amax = model.a->k_bmm_quantizer.amax();
  const auto copy = std::dynamic_pointer_cast<Model>(model.clone());
  copy->forward(x * 5);
  EXPECT_TRUE((copy->a->k_bmm_quantizer.amax() > amax).item<bool>());
  EXPECT_BITS(model.a->k_bmm_quantizer.amax(), amax);
}

/// Its copy operations know nothing of the quantizer, but for the tool's line.
struct HandWritten : torch::nn::Cloneable<HandWritten> {
  HandWritten() = default;
  HandWritten(const HandWritten& other) : Cloneable(other) {}
  HandWritten& operator=(const HandWritten& other) {
    Cloneable::operator=(other);
    k_bmm_quantizer.attach(*this, "k_bmm_quantizer");
    return *this;
  }
  void reset() override {
    k_bmm_quantizer.attach(*this, "k_bmm_quantizer");
  }

  TensorQuantizer k_bmm_quantizer{*this, "k_bmm_quantizer"};
};

struct HoldsHandWritten : torch::nn::Cloneable<HoldsHandWritten> {
  void reset() override {
    inner = register_module("inner", std::make_shared<HandWritten>());
  }
  std::shared_ptr<HandWritten> inner;
};

TEST_F(InModule, HandlesFollowTheChildrenThroughCopies) {
  const Recipe cast = Recipe::preset("fp8_cast_kv");
  HoldsHandWritten outer;
  outer.reset();
  const auto copy = std::dynamic_pointer_cast<HoldsHandWritten>(outer.clone());
  quantize(*copy, cast);
  EXPECT_TRUE(copy->inner->k_bmm_quantizer.is_enabled());
  EXPECT_FALSE(outer.inner->k_bmm_quantizer.is_enabled());

  // Module's own assignment shares the children, so the handles share too.
  AttentionImpl assigned;
  assigned = *model.a;
  AttentionImpl moved = std::move(assigned);
  quantize(moved, cast);
  EXPECT_TRUE(moved.k_bmm_quantizer.is_enabled());
  EXPECT_TRUE(model.a->k_bmm_quantizer.is_enabled());
}

TEST_F(InModule, StatisticsKeepTheirBitsAndFollowTheDevice) {
  model.calibrate(Recipe::preset("fp8_affine_kv"), x);
  const TensorQuantizer& k = model.a->k_bmm_quantizer;
  const Tensor amax = k.amax();
  const Tensor bias = k.bias();
  model.to(at::kBFloat16);
  model.to(at::kCPU, at::kHalf);
  EXPECT_BITS(k.amax(), amax);
  EXPECT_BITS(k.bias(), bias);
  EXPECT_EQ(model.forward(x.to(at::kHalf)).scalar_type(), at::kHalf);

  Single single("{num_bits: e4m3, bias: {-2: null}}", {x});
  save_state(single, path("state"));
  const auto device = torch::cuda::is_available() ? at::kCUDA : at::kMeta;
  single.to(device);
  EXPECT_EQ(single.quantizer.amax().device().type(), device);
  EXPECT_EQ(single.quantizer.bias().device().type(), device);
  load_state(single, path("state"));
  EXPECT_EQ(single.quantizer.amax().device().type(), device);
}

TEST_F(InModule, InferenceModeLeavesNoTrace) {
  for (const char* cfg :
       {"{num_bits: e4m3, pass_through_bwd: false, bias: {-2: null}}",
        "{qscheme: affine, calibrator: moving_average, "
        "rotate: {enable: true, mode: rotate_back}}"}) {
    {
      const c10::InferenceMode guard;
      model.calibrate(recipe_for_all(cfg), x);
    }
    model.zero_grad();
    unfreeze_observers(model);
    model.forward(x * 2).sum().backward();
    EXPECT_GT(model.a->qkv->weight.grad().abs().sum().item<float>(), 0);
    model.calibrate(recipe_for_all(cfg), x);
    EXPECT_FALSE(model.a->k_bmm_quantizer.amax().requires_grad());
  }
}

// NOLINTNEXTLINE(bugprone-incorrect-enable-shared-from-this): users do this.
class PrivateBase : torch::nn::Module {
 public:
  torch::nn::Module& module() {
    return *this;
  }
  TensorQuantizer k_bmm_quantizer{*this, "k_bmm_quantizer"};
};

template <typename Base>
struct DependentBase : virtual Base {
  TensorQuantizer k_bmm_quantizer{*this, "k_bmm_quantizer"};
};

TEST_F(InModule, AttachesThroughAnyBase) {
  PrivateBase hidden;
  EXPECT_EQ(named_quantizers(hidden.module()).size(), 1);
  EXPECT_EQ(named_quantizers(DependentBase<torch::nn::Module>()).size(), 1);

  Original original;
  EXPECT_ERROR(TensorQuantizer(original, "qkv"), "Original", "'qkv'");
}

TEST_F(InModule, ASharedLayerIsListedOnce) {
  model.register_module("again", model.a);
  const auto quantizers = named_quantizers(model);
  ASSERT_EQ(quantizers.size(), 6);
  EXPECT_EQ(quantizers[1].first, "a.k_bmm_quantizer");
}

struct Plain {
  static constexpr int kCallLine = __LINE__ + 2;
  Tensor forward(const Tensor& k) const {
    return k_bmm_quantizer(k);
  }
  TensorQuantizer k_bmm_quantizer{*this, "k_bmm_quantizer"};
};

TEST_F(InModule, ACollectorStandsInForTheModel) {
  const Plain before;
  Collector collector;
  std::vector<Plain> layers(2);
  collector.close();
  const Plain after;
  layers[0].k_bmm_quantizer.attach(layers[0], "k_bmm_quantizer");

  quantize(collector, fp8, [&] {
    layers[0].forward(x);
    layers[1].forward(x * 2);
  });
  EXPECT_BITS(layers[1].k_bmm_quantizer.amax(), x.abs().max() * 2);
  EXPECT_FALSE(before.k_bmm_quantizer.is_enabled());
  EXPECT_FALSE(after.k_bmm_quantizer.is_enabled());
  EXPECT_TRUE(contains(
      summary(collector), {"test::Plain.1.k_bmm_quantizer", "2 of 2"}));
  export_kv_scales(collector, path("scales"));
  EXPECT_TRUE(contains(read(path("scales")), {"Plain.1.k_proj.k_scale"}));

  save_state(collector, path("state"));
  Collector second;
  const std::vector<Plain> fresh(2);
  load_state(second, path("state"));
  EXPECT_BITS(fresh[1].forward(x), layers[1].forward(x));
}

TEST_F(InModule, AQuantizerOutsideTheModelGetsOneWarning) {
  const std::vector<Plain> strays(3);
  const std::string warnings = warnings_of([&] {
    quantize(model, Recipe::preset("fp8_kv"), [&] {
      model.forward(x);
      std::jthread([&] {
        for (const Plain& stray : strays) {
          stray.forward(x);
        }
      });
    });
  });
  EXPECT_TRUE(contains(
      warnings,
      {"module_test.cpp:" + std::to_string(Plain::kCallLine),
       "Plain::k_bmm_quantizer",
       "Collector"}));
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
  EXPECT_EQ(warnings_of([&] { model.calibrate(fp8, x); }), "");
  EXPECT_ERROR(quantize(Original(), fp8), "no quantizers", "Collector");
}

} // namespace
} // namespace attnquant::test
