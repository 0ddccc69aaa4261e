// LayerQuantizers, the integer presets and shared scales.
#include "support.h"

namespace attnquant::test {
namespace {

namespace nn = torch::nn;

/// As the tool leaves it with every annotator on. Takes [batch, 4, token].
struct Net : nn::Cloneable<Net> {
  Net() {
    reset();
  }

  void reset() override {
    conv_quantizers.attach(*this, "conv");
    up_quantizers.attach(*this, "up");
    head_quantizers.attach(*this, "head");
    q.attach(*this, "q_bmm_quantizer");
    k.attach(*this, "k_bmm_quantizer");
    v.attach(*this, "v_bmm_quantizer");
    scores.attach(*this, "scores_quantizer");
    p.attach(*this, "p_bmm_quantizer");
    context.attach(*this, "context_quantizer");
    conv = register_module("conv", nn::Conv1d(4, 8, 1));
    up = register_module("up", nn::Linear(8, 8));
    head = register_module(
        "head", nn::Linear(nn::LinearOptions(8, 5).bias(false)));
  }

  Tensor forward(const Tensor& x) const {
    const Tensor h = conv_quantizers(conv)(x).relu().mT();
    const Tensor weights = scores(q(h).matmul(k(h).mT())).softmax(-1);
    const Tensor values = v(up_quantizers(up)->forward(h));
    return head_quantizers(*head).forward(context(p(weights).matmul(values)));
  }

  nn::Conv1d conv{nullptr};
  nn::Linear up{nullptr};
  nn::Linear head{nullptr};
  LayerQuantizers conv_quantizers{*this, "conv", Layer::kConv};
  LayerQuantizers up_quantizers{*this, "up", Layer::kLinear};
  LayerQuantizers head_quantizers{*this, "head", Layer::kLinear};
  TensorQuantizer q{*this, "q_bmm_quantizer"};
  TensorQuantizer k{*this, "k_bmm_quantizer", Placement::kCache};
  TensorQuantizer v{*this, "v_bmm_quantizer", Placement::kCache};
  TensorQuantizer scores{*this, "scores_quantizer"};
  TensorQuantizer p{*this, "p_bmm_quantizer"};
  TensorQuantizer context{*this, "context_quantizer"};
};

TensorQuantizer find(ModelRef model, const std::string& name) {
  for (const auto& entry : named_quantizers(model)) {
    if (entry.first == name) {
      return entry.second;
    }
  }
  throw std::out_of_range(name);
}

std::string row(ModelRef model, const std::string& name) {
  const std::string table = summary(model);
  const size_t begin = table.find("\n" + name + " ") + 1;
  return table.substr(begin, table.find('\n', begin) - begin);
}

Recipe rules(const std::string& list) {
  return Recipe::parse("quant_cfg: [" + list + "]");
}

class Layers : public Test {
 protected:
  void apply(const Recipe& recipe) {
    quantize(net, recipe, [&] { net.forward(x); });
  }

  Net net;
  const Tensor x = torch::randn({2, 4, 6});
  const Tensor h = torch::randn({3, 8});
  const std::string integers = "{quantizer_name: '*', preset: 16a8w}, ";
};

TEST_F(Layers, EveryCallFormIsTheLayersOwn) {
  const auto& q = net.up_quantizers;
  const auto expect_all = [&](const Tensor& expected) {
    const nn::LinearImpl* pointer = net.up.get();
    EXPECT_BITS(q(net.up)(h), expected);
    EXPECT_BITS(q(net.up.ptr())->forward(h), expected);
    EXPECT_BITS(q(pointer)->forward(h), expected);
    EXPECT_BITS((*q(net.up)).forward(h), expected);
    const std::optional<Tensor> bias = net.up->bias;
    EXPECT_BITS(
        q.output(
            at::linear(q.input(h), q.weight(net.up->weight), q.bias(bias))),
        expected);
    EXPECT_FALSE(q.bias({}).defined());
    EXPECT_FALSE(q.bias(std::nullopt));
  };
  expect_all(net.up(h));
  apply(Recipe::preset("8a8w"));
  EXPECT_FALSE(q(net.up)(h).equal(net.up(h)));
  expect_all(q(*net.up).forward(h));
}

TEST_F(Layers, TransposedWeightsGoPerOutputChannel) {
  nn::Module owner;
  const LayerQuantizers q{owner, "up", Layer::kConvTranspose};
  nn::ConvTranspose3d up(
      nn::ConvTranspose3dOptions(4, 6, 2).stride(2).groups(2));
  const Tensor in = torch::randn({1, 4, 2, 2, 2});
  const std::vector<int64_t> size{5, 5, 5};
  EXPECT_BITS(q(up)(in, size), up(in, size));
  quantize(owner, rules(integers + "{regex: weight, cfg: {axis: 0}}"), [&] {
    q(up)(in);
  });
  EXPECT_BITS(
      find(owner, "up.weight_quantizer").amax().flatten(),
      up->weight.detach().abs().amax({0, 2, 3, 4}));
  EXPECT_TRUE(q.weight(up->weight).is_contiguous());
  EXPECT_TRUE(q(up)->forward(in, size).allclose(up(in, size), 0, 0.02));
}

TEST_F(Layers, BiasLiesOnTheProductOfTheScales) {
  apply(rules(
      "{regex: up.input, cfg: {qscheme: affine, scale: 0.25}}, "
      "{regex: up.weight, cfg: {qscheme: affine, scale: 0.125}}, "
      "{regex: up.bias, cfg: {num_bits: 32}}"));
  const Tensor bias =
      torch::tensor({0.02f, -0.05f, 1e5f, 1e30f}).requires_grad_();
  Tensor rounded;
  EXPECT_TRUE(contains(
      warnings_of([&] { rounded = net.up_quantizers.bias(bias); }),
      {"up.bias_quantizer clips"}));
  EXPECT_BITS(rounded, torch::tensor({0.03125f, -0.0625f, 1e5f, 0x1p26f}));
  rounded.sum().backward();
  EXPECT_BITS(bias.grad(), torch::ones(4));

  apply(rules(integers + "{regex: up.input, cfg: {type: dynamic}}"));
  EXPECT_EQ(net.up_quantizers(net.up)(h.slice(0, 0, 0)).size(0), 0);
  EXPECT_ERROR(
      net.up_quantizers.bias(bias),
      "up.bias_quantizer",
      "up.input_quantizer is dynamic");
  for (const char* change :
       {"enable: false", "cfg: {num_bits: e4m3}", "cfg: {axis: 1}"}) {
    EXPECT_ERROR(
        apply(rules(integers + "{regex: up.weight, " + change + "}")),
        "up.bias_quantizer: an int32 bias needs up.weight_quantizer");
  }
  EXPECT_ERROR(
      apply(rules("{regex: k_bmm, cfg: {num_bits: 32}}")), "only for a layer");
  EXPECT_ERROR(rules("{regex: b, cfg: {num_bits: 32, axis: 0}}"), "no other");
}

TEST_F(Layers, FloatWeightsStayAndLearn) {
  const Tensor before = net.forward(x);
  const Tensor weight = net.up->weight.clone();
  apply(Recipe::preset("16a8w"));
  net.forward(x).square().sum().backward();
  for (const Tensor& parameter : net.parameters()) {
    EXPECT_GT(parameter.grad().abs().sum().item<float>(), 0);
  }
  EXPECT_BITS(net.up->weight, weight);
  reset_quantizers(net);
  EXPECT_BITS(net.forward(x), before);
}

TEST_F(Layers, CheckpointsClonesAndStateFilesWork) {
  apply(rules(
      integers +
      "{regex: 'up.out|v_bmm', cfg: {axis: null}, shared_scale: v}"));
  const Tensor expected = net.forward(x);

  const auto plain = std::make_shared<nn::Module>();
  plain->register_module("conv", net.conv);
  plain->register_module("up", net.up);
  plain->register_module("head", net.head);
  EXPECT_EQ(net.named_parameters().keys(), plain->named_parameters().keys());
  EXPECT_TRUE(net.buffers().empty());
  std::stringstream checkpoint;
  torch::save(plain, checkpoint);
  auto loaded = std::make_shared<Net>();
  torch::load(loaded, checkpoint);
  save_state(net, path("state"));
  load_state(*loaded, path("state"));
  EXPECT_BITS(loaded->forward(x), expected);
  EXPECT_EQ(summary(*loaded), summary(net));

  const auto clone = std::dynamic_pointer_cast<Net>(net.clone());
  EXPECT_EQ(summary(*clone), summary(net));
  EXPECT_EQ(clone->k.placement(), Placement::kCache);
  reset_quantizers(net);
  EXPECT_BITS(clone->forward(x), expected);
  clone->to(torch::kBFloat16);
  EXPECT_EQ(summary(*clone), summary(*loaded));
  EXPECT_EQ(clone->forward(x.to(torch::kBFloat16)).dtype(), torch::kBFloat16);
}

TEST_F(Layers, RulesSelectByOpAndClass) {
  const auto enabled = [&](const std::string& condition) {
    apply(rules("{" + condition + ", cfg: {num_bits: 8}}"));
    std::string initials;
    for (const auto& [name, quantizer] : named_quantizers(net)) {
      initials += quantizer.is_enabled() ? name.substr(0, 1) : "";
    }
    return initials;
  };
  EXPECT_EQ(enabled("op: conv"), "cccc");
  EXPECT_EQ(enabled("op: linear"), "uuuuhhh");
  EXPECT_TRUE(contains(row(net, "head.bias_quantizer"), {"saw no bias"}));
  EXPECT_EQ(enabled("op: attention"), "qkvspc");
  EXPECT_EQ(enabled("parent_class: nn.Conv1d, regex: weight"), "c");
}

TEST_F(Layers, WeightsNeedNoLoopAndIgnoreTokenMasks) {
  const std::string weights = "{regex: weight, cfg: {num_bits: 3}}";
  quantize(net, rules(weights));
  const Tensor amax = net.up->weight.detach().abs().max();
  EXPECT_BITS(find(net, "up.weight_quantizer").amax(), amax);
  EXPECT_ERROR(quantize(net, Recipe::preset("8a8w")), "loop", "up.input");
  warnings_of([&] {
    quantize(
        net, Recipe::parse("{algorithm: mse, quant_cfg: [" + weights + "]}"));
  });
  EXPECT_FALSE(find(net, "up.weight_quantizer").amax().equal(amax));

  const TokenMask mask(torch::arange(6) < 2);
  apply(Recipe().set_default({}));
  EXPECT_BITS(find(net, "up.weight_quantizer").amax(), amax);
  EXPECT_BITS(
      find(net, "up.input_quantizer").amax(),
      net.conv(x).detach().relu().slice(-1, 0, 2).max());
}

TEST_F(Layers, CollectorReachesThemAndStraysAreNamed) {
  struct Plain {
    LayerQuantizers up_quantizers{*this, "up", Layer::kLinear};
  };
  Collector collector;
  const Plain plain;
  const auto call = [&] { return plain.up_quantizers(net.up)(h); };
  EXPECT_TRUE(contains(
      warnings_of(
          [&] { quantize(net, Recipe::preset("int8_per_token_kv"), call); }),
      {"layers_test.cpp", "Plain::up.weight_quantizer"}));
  quantize(collector, Recipe::preset("8a8w"), call);
  EXPECT_TRUE(contains(summary(collector), {"Plain.0.up.bias", "4 of 4"}));
}

TEST_F(Layers, Preset16a8wIsAnIntegerAttention) {
  const Tensor q = torch::randn({2, 5, 8});
  const Tensor k = torch::randn({2, 5, 8});
  const Tensor v = torch::randn({2, 5, 8});
  const auto scores = [&] {
    return net.scores(net.q(q).matmul(net.k(k).mT()));
  };
  const auto attend = [&] {
    return net.context(net.p(scores().softmax(-1)).matmul(net.v(v)));
  };
  const Recipe recipe = rules("{op: attention, preset: 16a8w}");
  EXPECT_EQ(warnings_of([&] { quantize(net, recipe, attend); }), "");

  const auto wide = [](const Tensor& t, const Tensor& seen) {
    const float low = std::min(0.0f, seen.min().item<float>());
    const float scale = (seen.max().item<float>() - low) / 65535;
    return at::fake_quantize_per_tensor_affine(
        t, scale, std::lrint(-low / scale), 0, 65535);
  };
  const auto narrow = [](const Tensor& t) {
    return at::fake_quantize_per_tensor_affine(
        t, t.abs().max().item<float>() / 127.5f, 128, 0, 255);
  };
  const Tensor s = q.matmul(k.mT());
  const Tensor rounded_s = wide(wide(q, q).matmul(narrow(k).mT()), s);
  EXPECT_BITS(scores(), rounded_s);
  const Tensor p = s.softmax(-1);
  EXPECT_BITS(
      attend(),
      wide(wide(rounded_s.softmax(-1), p).matmul(narrow(v)), p.matmul(v)));
}

TEST_F(Layers, OneRecipeMixesPrecisions) {
  const Tensor before = net.forward(x);
  const Recipe recipe = Recipe::parse(R"(
quant_cfg:
  - {quantizer_name: '*', preset: 16a8w}
  - {quantizer_name: 'conv.*', preset: 8a8w}
  - quantizer_name: head.weight_quantizer
    cfg: {qscheme: symmetric, narrow_range: true, axis: 0}
)");
  EXPECT_EQ(warnings_of([&] { apply(recipe); }), "");
  const std::map<std::string, std::vector<std::string>> expected{
      {"up.input_quantizer", {"uint16 affine", "16a8w"}},
      {"up.weight_quantizer", {"uint8 symmetric", "tensor"}},
      {"up.bias_quantizer", {"int32", "input x weight"}},
      {"p_bmm_quantizer", {"uint16 affine"}},
      {"k_bmm_quantizer", {"uint8 symmetric", "cache"}},
      {"conv.input_quantizer", {"uint8 affine", "8a8w"}},
      {"conv.weight_quantizer", {" int8 narrow symmetric"}},
      {"conv.output_quantizer", {"uint8 affine"}},
      {"head.weight_quantizer", {"axis 0", "(5)"}}};
  for (const auto& [name, parts] : expected) {
    EXPECT_TRUE(contains(row(net, name), parts));
  }
  const float error = (net.forward(x) - before).abs().max().item<float>();
  EXPECT_TRUE(error > 0 && error < 0.02) << error;
  EXPECT_ERROR(rules("{op: conv, preset: 8a8}"), "recipe:1", "'8a8w'?");
  EXPECT_ERROR(rules("{op: conv, preset: 8a8w, enable: true}"), "no cfg");
}

class SharedScales : public Layers {};

TEST_F(SharedScales, AValueIsNotRoundedTwice) {
  for (const std::string cfg :
       {"{num_bits: 8}",
        "{num_bits: e4m3}",
        "{calibrator: percentile}",
        "{qscheme: affine, unsigned: true, calibrator: moving_average}",
        "{qscheme: affine, num_bits: 16}"}) {
    const auto is_rounded_again = [&](torch::Dtype dtype) {
      const Tensor y = net.conv_quantizers.output(net.conv(x * 2).to(dtype));
      const Tensor moved = at::max_pool1d(y.relu(), 2).mT();
      return !net.up_quantizers.input(moved).equal(moved) ||
             !net.up_quantizers.input(y).equal(y);
    };
    const std::string rule = "{regex: 'conv.out|up.in', cfg: " + cfg;
    apply(rules(rule + "}"));
    EXPECT_TRUE(is_rounded_again(torch::kFloat)) << cfg;
    apply(rules(rule + ", shared_scale: h}"));
    save_state(net, path("state"));
    for (const torch::Dtype dtype : {torch::kFloat, torch::kBFloat16}) {
      EXPECT_FALSE(is_rounded_again(dtype)) << cfg;
      reset_quantizers(net);
      load_state(net, path("state"));
    }
  }
}

TEST_F(SharedScales, CoverTheirGroupAndStayTiedInTraining) {
  Model model;
  const Tensor in = torch::randn({2, 5, 32});
  Recipe recipe = Recipe::preset("fp8_qkv");
  model.calibrate(recipe, in);
  const auto widest = [](const auto& layer) {
    return layer->k_bmm_quantizer.amax().maximum(layer->v_bmm_quantizer.amax());
  };
  const Tensor a = widest(model.a);
  const Tensor b = widest(model.b);
  model.calibrate(
      recipe.add({.regex = "(.)\\.[kv]_", .shared_scale = "$1.kv"}), in);
  save_state(model, path("state"));
  load_state(model, path("state"));
  unfreeze_observers(model);
  const Tensor q = model.a->q_bmm_quantizer.amax();
  model.forward(in * 10);
  EXPECT_FALSE(model.a->q_bmm_quantizer.amax().equal(q));
  EXPECT_BITS(model.a->k_bmm_quantizer.amax(), a);
  EXPECT_BITS(model.a->v_bmm_quantizer.amax(), a);
  EXPECT_BITS(model.b->k_bmm_quantizer.amax(), b);
  EXPECT_BITS(model.b->v_bmm_quantizer.amax(), b);
  EXPECT_TRUE(contains(row(model, "b.v_bmm_quantizer"), {" b.kv "}));
}

TEST_F(SharedScales, MustBeOneGrid) {
  EXPECT_ERROR(
      apply(rules(integers + "{regex: 'up.out|v_bmm', shared_scale: v}")),
      "shared scale 'v'",
      "up.output_quantizer and v_bmm_quantizer differ");
  EXPECT_ERROR(
      apply(rules("{regex: bmm, cfg: {type: dynamic}, shared_scale: v}")),
      "one static scale");
  EXPECT_TRUE(contains(
      warnings_of(
          [&] { apply(rules(integers + "{regex: v_bmm, shared_scale: v}")); }),
      {"only one"}));
}

TEST_F(SharedScales, FollowALoadedScale) {
  Net decoder;
  quantize(decoder, Recipe::preset("fp8_kv"), [&] { decoder.forward(x * 3); });
  save_state(decoder, path("state"));
  apply(rules("{regex: 'up.out|v_bmm', cfg: {num_bits: 8}, shared_scale: v}"));
  load_scales(net, path("state"), {.quantizer_name = "v_*"});
  EXPECT_BITS(net.up_quantizers.output(h), decoder.v(h));

  apply(rules("{regex: '[kv]_bmm', cfg: {num_bits: 8}, shared_scale: kv}"));
  EXPECT_ERROR(load_scales(net, path("state")), "differ in the file");
}

} // namespace
} // namespace attnquant::test
