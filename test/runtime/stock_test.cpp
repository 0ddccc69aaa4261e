// LibTorch's own attention modules, wrapped as the tool wraps them.
#include "support.h"

#include <torch/nn/modules/transformer.h>
#include <torch/nn/modules/transformercoder.h>
#include <torch/nn/modules/transformerlayer.h>

namespace attnquant::test {
namespace {

namespace nn = torch::nn;
namespace functional = torch::nn::functional;

constexpr int64_t kWidth = 64, kHeads = 2, kBatch = 3, kQueries = 5, kKeys = 7;

/// It is on, but every token stays exact.
Recipe rounds_nothing() {
  return recipe_for_all(
      "{num_bits: 2, type: dynamic, block_sizes: {-1: null}, keep_first: 99}");
}

Recipe three_bits(const std::string& pattern = "*") {
  return Recipe::parse(
      "quant_cfg: [{quantizer_name: '" + pattern +
      "', cfg: {num_bits: 3, type: dynamic, block_sizes: {-1: null}}}]");
}

template <typename Holder>
struct Around : nn::Module {
  template <typename Options>
  explicit Around(const Options& options)
      : inner(register_module("inner", Holder(options))) {}

  Holder inner;
  StockQuantizers stock{*this, "stock_quantizers"};
};

nn::TransformerEncoderLayer encoder_layer() {
  return nn::TransformerEncoderLayer(
      nn::TransformerEncoderLayerOptions(kWidth, kHeads).dim_feedforward(8));
}

struct Encoder : nn::Cloneable<Encoder> {
  explicit Encoder(int64_t layers = 2) : layers(layers) {
    Encoder::reset();
    eval();
  }
  void reset() override {
    stock.attach(*this, "stock_quantizers");
    encoder = register_module(
        "encoder", nn::TransformerEncoder(encoder_layer(), layers));
  }
  static constexpr int kLine = __LINE__ + 2;
  Tensor forward(const Tensor& x) {
    return stock(encoder, *this)->forward(x);
  }

  int64_t layers;
  nn::TransformerEncoder encoder{nullptr};
  StockQuantizers stock{*this, "stock_quantizers"};
};

/// The outputs, the gradients and the next random number; or the error.
struct Outcome {
  template <typename Run>
  Outcome(nn::Module& model, const Tensor& input, const Run& run) {
    torch::manual_seed(1);
    error = error_of([&] {
      const auto [output, weights] = run();
      std::vector<Tensor> leaves{input};
      for (const Tensor& parameter : model.parameters()) {
        leaves.push_back(parameter);
      }
      tensors = torch::autograd::grad(
          {output.square().sum()}, leaves, {}, {}, false, true);
      tensors.insert(tensors.end(), {output, weights, torch::rand({1})});
    });
  }

  void expect_same(const Outcome& other) const {
    ASSERT_EQ(
        error.substr(0, error.find('\n')),
        other.error.substr(0, other.error.find('\n')));
    for (size_t i = 0; i < tensors.size(); ++i) {
      ASSERT_EQ(tensors[i].defined(), other.tensors[i].defined()) << i;
      if (tensors[i].defined()) {
        EXPECT_TRUE(tensors[i].allclose(other.tensors[i], 1e-5, 1e-6, true))
            << i;
      }
    }
  }

  std::vector<Tensor> tensors;
  std::string error;
};

using Stock = Test;

TEST_F(Stock, EveryOptionBehavesAsInLibTorch) {
  int worked = 0, refused = 0;
  for (int options = 0; options < 16; ++options) {
    const int64_t key_width = options & 1 ? 24 : kWidth;
    Around<nn::MultiheadAttention> model(
        nn::MultiheadAttentionOptions(kWidth, kHeads)
            .kdim(key_width)
            .vdim(key_width)
            .add_bias_kv(options & 2)
            .add_zero_attn(options & 4)
            .bias(options & 8)
            .dropout(0.25));
    quantize(model, rounds_nothing());
    const Tensor q = torch::randn({kQueries, kBatch, kWidth}).requires_grad_();
    const Tensor k = torch::randn({kKeys, kBatch, key_width});
    const Tensor v = options % 3 ? k : torch::randn_like(k);
    const Tensor padding = torch::arange(kKeys).expand({kBatch, kKeys}) >= 5;
    const Tensor masks[] = {
        {},
        torch::randn({kQueries, kKeys}),
        torch::rand({kQueries, kKeys}) > 0.5,
        torch::randn({kQueries, kKeys}, torch::kDouble),
        torch::randn({kKeys}),
        torch::randn({kBatch * kHeads, kQueries, kKeys})};
    int call = 0;
    for (const Tensor& mask : masks) {
      for (const Tensor& key_padding :
           {Tensor(), padding, padding.to(at::kFloat)}) {
        SCOPED_TRACE(testing::Message() << options << " " << ++call);
        const auto run = [&](auto&& attention) {
          return attention(
              q, k, v, key_padding, call % 2 == 0, mask, call % 4 == 0);
        };
        const Outcome expected(model, q, [&] { return run(model.inner); });
        Outcome(model, q, [&] {
          return run(model.stock(model.inner, model));
        }).expect_same(expected);
        ++(expected.error.empty() ? worked : refused);
      }
    }
  }
  EXPECT_GT(worked, 64);
  EXPECT_GT(refused, 0);
}

TEST_F(Stock, ATransformerKeepsItsBitsAndItsRandomStream) {
  Around<nn::Transformer> model(
      nn::TransformerOptions(kWidth, kHeads, 2, 2).dim_feedforward(8));
  const Tensor source = torch::randn({kKeys, kBatch, kWidth}).requires_grad_();
  const Tensor target = torch::randn({kQueries, kBatch, kWidth});
  const Tensor causal =
      nn::TransformerImpl::generate_square_subsequent_mask(kQueries);
  const auto run = [&](auto&& transformer) {
    return std::pair(
        transformer->forward(source, target, {}, causal), Tensor());
  };
  const Outcome expected(model, source, [&] { return run(model.inner); });
  ASSERT_EQ(expected.error, "");
  const auto check = [&] {
    const Outcome actual(
        model, source, [&] { return run(model.stock(model.inner, model)); });
    actual.expect_same(expected);
    EXPECT_BITS(actual.tensors.end()[-3], expected.tensors.end()[-3]);
  };
  check();
  quantize(model, rounds_nothing());
  check();
  EXPECT_EQ(
      compare(model, [&] { return run(model.stock(model.inner, model)).first; })
          .quantizers.size(),
      18);
}

TEST_F(Stock, EachOperandPassesItsQuantizerAsBatchHeadTokenChannel) {
  Around<nn::MultiheadAttention> model(
      nn::MultiheadAttentionOptions(kWidth, kHeads).bias(false));
  const torch::NoGradGuard no_gradient;
  const Tensor inputs[] = {
      torch::randn({kQueries, kBatch, kWidth}),
      torch::randn({kKeys, kBatch, kWidth}),
      torch::randn({kKeys, kBatch, kWidth})};
  const auto run = [&] {
    return std::get<0>(
        model.stock(model.inner, model)(inputs[0], inputs[1], inputs[2]));
  };
  for (int role = 0; role < 3; ++role) {
    std::vector<Tensor> heads;
    for (int i = 0; i < 3; ++i) {
      heads.push_back(
          at::linear(inputs[i], model.inner->in_proj_weight.chunk(3)[i])
              .unflatten(2, {kHeads, -1})
              .permute({1, 2, 0, 3}));
    }
    heads[0] = heads[0] / std::sqrt(kWidth / kHeads);
    const Single reference("{num_bits: 4, axis: 1}", {heads[role]});
    heads[role] = reference.quantizer(heads[role]);
    const Tensor expected = model.inner->out_proj(
        heads[0]
            .matmul(heads[1].mT())
            .softmax(-1)
            .matmul(heads[2])
            .permute({2, 0, 1, 3})
            .flatten(2));

    const std::string name =
        "inner." + std::string(1, "qkv"[role]) + "_bmm_quantizer";
    quantize(
        model,
        Recipe::parse(
            "quant_cfg: [{quantizer_name: " + name +
            ", cfg: {num_bits: 4, axis: 1}}]"),
        run);
    const auto [listed, quantizer] = named_quantizers(model)[role];
    EXPECT_EQ(listed, name);
    EXPECT_TRUE(quantizer.amax().allclose(reference.quantizer.amax()));
    EXPECT_TRUE(run().allclose(expected, 1e-4, 1e-5)) << name;
  }
}

TEST_F(Stock, AddedTokensFitAMaskAndFollowARotation) {
  Around<nn::MultiheadAttention> model(
      nn::MultiheadAttentionOptions(kWidth, kHeads)
          .add_bias_kv(true)
          .add_zero_attn(true));
  model.inner->bias_k.detach().mul_(20);
  const Tensor x = torch::randn({kKeys, kBatch, kWidth});
  const auto run = [&] {
    return std::get<0>(model.stock(model.inner, model)(x, x, x));
  };
  const Tensor exact = run();
  quantize(
      model,
      Recipe::parse(
          "quant_cfg: [{quantizer_name: '*[qk]_bmm*', cfg: {num_bits: 12, "
          "rotate: true}}]"),
      [&] {
        const TokenMask mask(torch::ones({kBatch, kKeys}));
        run();
      });
  EXPECT_FALSE(run().equal(exact));
  EXPECT_TRUE(run().allclose(exact, 0, 5e-3));
}

TEST_F(Stock, TheFunctionalFormHasQuantizersOfItsCaller) {
  struct Attention : nn::Module {
    MhaQuantizers mha{*this, "mha_quantizers"};
  } model;
  const Tensor x = torch::randn({kKeys, kBatch, kWidth});
  const functional::MultiheadAttentionForwardFuncOptions options(
      kWidth,
      kHeads,
      torch::randn({3 * kWidth, kWidth}) / 8,
      {},
      {},
      {},
      false,
      0,
      torch::eye(kWidth),
      {});
  const auto run = [&] {
    return std::get<0>(
        functional::multi_head_attention_forward(x, x, x, model.mha(options)));
  };
  const Tensor exact =
      std::get<0>(functional::multi_head_attention_forward(x, x, x, options));
  quantize(model, rounds_nothing());
  EXPECT_BITS(run(), exact);
  quantize(model, recipe_for_all("{num_bits: 8, axis: 1}"), run);
  EXPECT_FALSE(run().equal(exact));
  const auto [name, key] = named_quantizers(model)[1];
  EXPECT_EQ(name, "mha_k_bmm_quantizer");
  EXPECT_EQ(key.amax().numel(), kHeads);
}

TEST_F(Stock, NothingElseInTheExpressionIsTouched) {
  Around<nn::MultiheadAttention> model(
      nn::MultiheadAttentionOptions(kWidth, kHeads));
  nn::MultiheadAttention other(kWidth, kHeads);
  quantize(model, three_bits());
  const Tensor x = torch::randn({kWidth / kHeads, kBatch, kWidth});
  const auto first = [](const auto& pair) { return std::get<0>(pair); };

  const Tensor y = first(model.stock(model.inner, model)(x, x, x));
  y.square().sum().backward();
  const Tensor gradient = model.inner->in_proj_weight.grad().clone();
  model.zero_grad();
  first(model.stock(model.inner, model)(x, x, x)).square().sum().backward();
  EXPECT_BITS(model.inner->in_proj_weight.grad(), gradient);

  const Tensor sum = y + first(other(x, x, x));
  EXPECT_BITS(
      first(model.stock(model.inner, model)(x, x, x)) + first(other(x, x, x)),
      sum);

  // After an error, LibTorch is left as it was.
  const Tensor exact = first(model.inner(x, x, x));
  EXPECT_NE(error_of([&] { model.stock(model.inner, model)(x, x, x, x); }), "");
  EXPECT_BITS(first(model.inner(x, x, x)), exact);
}

TEST_F(Stock, ACloneHasItsOwnCopy) {
  struct Parent : nn::Cloneable<Parent> {
    Parent() {
      Parent::reset();
    }
    void reset() override {
      child = register_module("child", std::make_shared<Encoder>());
    }
    std::shared_ptr<Encoder> child;
  } model;
  const Tensor x = torch::randn({kKeys, kBatch, kWidth});
  const Tensor exact = model.child->forward(x);
  quantize(model, Recipe::preset("int8_kv"), [&] { model.child->forward(x); });
  const Tensor rounded = model.child->forward(x);
  const auto clone = std::dynamic_pointer_cast<Parent>(model.clone()->clone());
  clone->eval();
  EXPECT_ERROR(clone->child->stock(clone->child->encoder), "needs `*this`");
  EXPECT_BITS(clone->child->forward(x), rounded);
  reset_quantizers(*clone);
  EXPECT_BITS(clone->child->forward(x), exact);
  EXPECT_BITS(model.child->forward(x), rounded);
  EXPECT_EQ(model.child->encoder->clone()->children().size(), 1);
}

TEST_F(Stock, CheckpointsAndStateFilesLoad) {
  const auto model = std::make_shared<Encoder>();
  const Tensor x = torch::randn({40, kBatch, kWidth});
  quantize(*model, Recipe::preset("int4_kv"), [&] { model->forward(x); });
  save_state(*model, path("state"));
  torch::save(model, path("weights").string());

  auto before = std::make_shared<nn::Module>();
  before->register_module(
      "encoder", nn::TransformerEncoder(encoder_layer(), 2));
  torch::load(before, path("weights").string());
  torch::save(before, path("weights").string());
  auto other = std::make_shared<Encoder>();
  load_state(*other, path("state"));
  torch::load(other, path("weights").string());
  EXPECT_BITS(other->forward(x), model->forward(x));
  EXPECT_ERROR(
      load_state(Encoder(3), path("state")), "encoder.layers.2.self_attn");
}

TEST_F(Stock, ReportsNameTheUsersLine) {
  Encoder model;
  const Tensor x = torch::randn({kKeys, kBatch, kWidth});
  quantize(model, three_bits());
  EXPECT_TRUE(contains(summary(model), {"stock_test.cpp:"}));
  const Comparison result = compare(model, [&] { return model.forward(x); });
  ASSERT_EQ(result.quantizers.size(), 6);
  EXPECT_EQ(result.quantizers[0].line, Encoder::kLine);
  EXPECT_TRUE(contains(
      summary(model), {"stock_test.cpp:" + std::to_string(Encoder::kLine)}));
}

TEST_F(Stock, AClassThatWasNotRewrittenHasNoQuantizers) {
  struct Plain : nn::Module {
    nn::MultiheadAttention attention =
        register_module("attention", nn::MultiheadAttention(kWidth, kHeads));
  };
  Encoder model(1);
  model.register_module("plain", std::make_shared<Plain>());
  EXPECT_EQ(named_quantizers(model).size(), 3);
}

TEST_F(Stock, ACollectorListsThemBeforeTheFirstCall) {
  Collector collector;
  auto first = std::make_unique<Encoder>(1);
  Encoder second(1);
  collector.close();
  const Tensor x = torch::randn({kKeys, kBatch, kWidth});
  const Tensor exact = second.forward(x);
  quantize(collector, three_bits("*Encoder.1.encoder.layers.0.self_attn.k_*"));
  EXPECT_FALSE(second.forward(x).equal(exact));
  EXPECT_EQ(named_quantizers(collector).size(), 6);
  first.reset();
  EXPECT_EQ(named_quantizers(collector).size(), 3);
}

TEST_F(Stock, AProjectThatGainsThemKeepsItsFilesAndLoops) {
  const Tensor x = torch::randn({kBatch, kKeys, 32});
  Model earlier;
  earlier.calibrate(Recipe::preset("int8_kv"), x);
  save_state(earlier, path("state"));

  Model model;
  const auto gained =
      model.register_module("gained", std::make_shared<Encoder>());
  const auto count = [](const std::string& text) {
    return std::ranges::count(text, '\n');
  };
  const std::string loading =
      warnings_of([&] { load_state(model, path("state")); });
  EXPECT_TRUE(contains(
      loading, {"stay off", "gained.encoder.layers.1.self_attn.k_bmm"}));
  EXPECT_EQ(count(loading), 1);
  EXPECT_BITS(
      model.a->k_bmm_quantizer.amax(), earlier.a->k_bmm_quantizer.amax());

  // The loop may run some of the stock layers, or none.
  for (const bool runs_one : {false, true}) {
    const std::string calibrating = warnings_of([&] {
      quantize(model, Recipe::preset("int8_kv"), [&] {
        model.forward(x);
        if (runs_one) {
          gained
              ->stock(
                  gained->encoder->layers->at<nn::TransformerEncoderLayerImpl>(
                      0),
                  *gained)
              .forward(torch::randn({kKeys, kBatch, kWidth}));
        }
      });
    });
    EXPECT_TRUE(contains(calibrating, {"never reached", "layers.1.self_attn"}));
    EXPECT_EQ(count(calibrating), 1);
    EXPECT_EQ(named_quantizers(model)[7].second.is_enabled(), runs_one);
  }
}

TEST_F(Stock, ThreadsShareAModule) {
  Encoder model;
  const Tensor x = torch::randn({kKeys, kBatch, kWidth});
  quantize(model, three_bits());
  Tensor other;
  std::thread thread([&] { other = model.forward(x); });
  const Tensor own = model.forward(x);
  thread.join();
  EXPECT_TRUE(other.allclose(own, 1e-4, 1e-5));
}

} // namespace
} // namespace attnquant::test
