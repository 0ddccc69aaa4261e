// REQUIRES: runtime
// RUN: %rewrite %s --any-calls --any-remarks --kv-at=cache --ops=attention-io,linear,conv
// RUN: %run_rewritten
#include "roles.h"
using torch::Tensor;
using torch::nn::Module;
namespace F = torch::nn::functional;

const std::string kPerToken = "{num_bits: 3, type: dynamic, block_sizes: {-1: null}}";

// Tokens before heads, in a buffer of which few rows are ever written.
struct Cached : Module {
  Tensor keys = torch::full({2, 64, 3, 8}, 1e6), values = torch::full({2, 64, 3, 8}, 1e6);
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    const int64_t rows = k.size(1);
    keys.slice(1, 0, rows).copy_(k);
    values.index_copy_(1, torch::arange(rows), v.permute({0, 3, 1, 2}));
    auto all_k = keys.slice(1, 0, rows).permute({0, 2, 3, 1}).repeat_interleave(2, 1);
    auto all_v = values.slice(1, 0, rows).permute({0, 2, 1, 3}).repeat_interleave(2, 1);
    return q.repeat_interleave(2, 1).matmul(all_k).softmax(-1).matmul(all_v);
  }
};

void check_cache() {
  const roles::Layouts layouts = {"bhtd", "bthd", "bhdt"};
  roles::check<Cached>(layouts);

  // Only written rows count, and there is a scale for each head before the repeat.
  Cached model;
  auto x = roles::make_inputs(layouts);
  roles::enable(model, "k_bmm_quantizer", "{num_bits: 8, axis: 1}", [&] { model.forward(x[0], x[1], x[2]); });
  TORCH_CHECK(torch::equal(roles::amax(model, "k_bmm_quantizer").flatten(), x[1].abs().amax({0, 1, 3})));

  // What is stored is rounded.
  roles::enable(model, "k_bmm_quantizer", kPerToken);
  model.forward(x[0], x[1], x[2]);
  TORCH_CHECK(torch::allclose(model.keys.slice(1, 0, roles::kKeys), roles::quantize_tokens(x[1], -1)));
}

struct Plain : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.mT()).softmax(-1).matmul(v); }
};

void check_attention_io() {
  auto x = roles::make_inputs({"bhtd", "bhtd", "bhtd"});
  auto round = [](const Tensor& y) { return roles::quantize_tokens(y, -1); };
  Plain model;
  // attnquant: off
  for (const std::string name : {"scores_quantizer", "p_bmm_quantizer", "context_quantizer"}) {
    auto at = [&](char first, const Tensor& y) { return name[0] == first ? round(y) : y; };
    auto expected = at('c', at('p', at('s', x[0].matmul(x[1].mT())).softmax(-1)).matmul(x[2]));
    roles::enable(model, name, kPerToken);
    TORCH_CHECK(torch::allclose(model.forward(x[0], x[1], x[2]), expected, 1e-4, 1e-4), name);
  }
}

struct Layers : Module {
  torch::nn::Conv1d conv = register_module("mix", torch::nn::Conv1d(5, 5, 1));
  Tensor w = register_parameter("w", torch::randn({4, 8}));
  Tensor forward(Tensor x) { return F::linear(conv(x), w); }
};

void check_layers() {
  Layers model;
  auto x = torch::randn({2, 5, 8});
  auto round = [](const Tensor& y) { return roles::quantize_tokens(y, -1); };
  // attnquant: off
  for (const std::string name : {"mix.input_quantizer", "mix.output_quantizer", "w.weight_quantizer", "w.output_quantizer"}) {
    auto at = [&](const char* place, const Tensor& y) { return name.starts_with(place) ? round(y) : y; };
    auto expected = at("w.o", F::linear(at("mix.o", model.conv(at("mix.i", x))), at("w.w", model.w)));
    roles::enable(model, name, kPerToken);
    TORCH_CHECK(torch::allclose(model.forward(x), expected, 1e-4, 1e-4), name);
  }
}

int main() {
  torch::manual_seed(3);
  check_cache();
  check_attention_io();
  check_layers();
}
