// REQUIRES: runtime
// RUN: %rewrite %s --any-calls
// RUN: %run_rewritten
#include "roles.h"
using torch::Tensor;
namespace nn = torch::nn;

nn::TransformerEncoderLayer make_layer() { return nn::TransformerEncoderLayer(nn::TransformerEncoderLayerOptions(32, 2).dim_feedforward(16)); }

struct Base : nn::TransformerEncoderLayerImpl {
  Base() : TransformerEncoderLayerImpl(make_layer()->options) {}
  Tensor forward(Tensor x) { return TransformerEncoderLayerImpl::forward(x) * 2; }
};

struct Classifier : nn::Cloneable<Classifier> {
  nn::TransformerEncoder encoder{nullptr};
  std::vector<nn::MultiheadAttention> pools;
  nn::ModuleList list;
  nn::Sequential stack;
  Classifier() { reset(); }
  void reset() override {
    encoder = register_module("encoder", nn::TransformerEncoder(make_layer(), 2));
    pools = {register_module("pool0", nn::MultiheadAttention(32, 2))};
    list = register_module("list", nn::ModuleList(make_layer()));
    stack = register_module("stack", nn::Sequential(nn::ReLU(), make_layer()));
  }
  Tensor forward(Tensor x) {
    x = encoder->forward(x);
    for (auto& pool : pools) x = std::get<0>(pool(x, x, x));
    for (auto& layer : *list) x = layer->as<nn::TransformerEncoderLayer>()->forward(x);
    return stack->forward(x);
  }
};

/// Each key quantizer has this name, and changes the output by itself.
template <typename Run> void check(nn::Module& model, std::vector<std::string> paths, Run run) {
  model.eval();
  TORCH_CHECK(attnquant::named_quantizers(model).size() == 3 * paths.size(), attnquant::summary(model));
  const Tensor exact = run();
  for (const std::string& path : paths) {
    roles::enable(model, path + "k_bmm_quantizer", "{num_bits: 3, axis: 1}", run);
    TORCH_CHECK(!run().equal(exact), path);
  }
  attnquant::reset_quantizers(model);
  TORCH_CHECK(run().equal(exact));
}

int main() {
  torch::manual_seed(0);
  const Tensor x = torch::randn({40, 3, 32});
  Classifier model;
  check(model, {"encoder.layers.0.self_attn.", "encoder.layers.1.self_attn.", "pool0.", "list.0.self_attn.", "stack.1.self_attn."},
        [&] { return model.forward(x); });

  const Tensor exact = model.forward(x);
  attnquant::quantize(model, attnquant::Recipe::preset("int4_kv"), [&] { model.forward(x); });
  const Tensor rounded = model.forward(x);
  TORCH_CHECK(!rounded.equal(exact) && (rounded - exact).norm().item<float>() < 0.1 * exact.norm().item<float>());
  auto clone = std::dynamic_pointer_cast<Classifier>(model.clone());
  clone->eval();
  attnquant::reset_quantizers(model);
  TORCH_CHECK(clone->forward(x).equal(rounded) && model.forward(x).equal(exact));

  Base derived;
  check(derived, {"self_attn."}, [&] { return derived.forward(x); });
  derived.clone();

  nn::Transformer bare(nn::TransformerOptions(32, 2, 1, 1).dim_feedforward(16));
  check(*bare, {"encoder.layers.0.self_attn.", "decoder.layers.0.self_attn.", "decoder.layers.0.multihead_attn."},
        [&] { return bare(x, x); });
}
