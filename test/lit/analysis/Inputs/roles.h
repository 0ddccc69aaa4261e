// Proves which tensor reaches which quantizer, and along which axis.
#pragma once

#include <attnquant/attnquant.h>
#include <torch/torch.h>

#include <array>
#include <string>

namespace roles {

/// The axes of q, k and v as the module takes them, in b, h, t and d.
using Layouts = std::array<std::string, 3>;
using Inputs = std::array<torch::Tensor, 3>;
using Run = std::function<torch::Tensor(const Inputs&)>;

// No two kinds of axis have the same size, so a swap cannot go unnoticed.
constexpr int64_t kBatch = 2, kHeads = 3, kQueries = 5, kKeys = 7, kDepth = 8;

inline Inputs make_inputs(const Layouts& layouts) {
  Inputs inputs;
  for (size_t role = 0; role < inputs.size(); ++role) {
    std::vector<int64_t> sizes;
    for (char axis : layouts[role]) {
      sizes.push_back(
          axis == 'b'   ? kBatch
          : axis == 'h' ? kHeads
          : axis == 'd' ? kDepth
          : role == 0   ? kQueries
                        : kKeys);
    }
    inputs[role] = torch::randn(sizes);
  }
  return inputs;
}

/// Three bits, with one scale for each token. Written without the runtime.
inline torch::Tensor quantize_tokens(const torch::Tensor& x, int64_t channel) {
  auto scale = 3 / x.abs().amax(channel, /*keepdim=*/true);
  return (x * scale).round() / scale;
}

inline void enable(
    attnquant::ModelRef model,
    const std::string& pattern,
    const std::string& cfg,
    const std::function<void()>& loop = {}) {
  attnquant::quantize(
      model,
      attnquant::Recipe::parse(
          "quant_cfg: [{quantizer_name: '" + pattern + "', cfg: " + cfg + "}]"),
      loop);
}

inline torch::Tensor amax(torch::nn::Module& owner, const std::string& name) {
  TORCH_CHECK(owner.named_children().contains(name), name, " is missing");
  return attnquant::TensorQuantizer(owner, name).amax();
}

/// Quantizing one role per token must equal the float module, run on that
/// input quantized beforehand.
inline void check(
    const std::string& name,
    attnquant::ModelRef model,
    const Layouts& layouts,
    const Run& run,
    const std::string& prefix = "*") {
  torch::manual_seed(7);
  torch::NoGradGuard no_grad;
  const Inputs inputs = make_inputs(layouts);
  const torch::Tensor exact = run(inputs);
  for (size_t role = 0; role < inputs.size(); ++role) {
    Inputs rounded = inputs;
    rounded[role] = quantize_tokens(
        inputs[role], static_cast<int64_t>(layouts[role].find('d')));
    const torch::Tensor expected = run(rounded);
    const std::string quantizer = prefix + "qkv"[role] + "_bmm_quantizer";
    enable(
        model,
        quantizer,
        "{num_bits: 3, type: dynamic, block_sizes: {-1: null}}");
    const torch::Tensor actual = run(inputs);
    attnquant::reset_quantizers(model);
    TORCH_CHECK(
        !torch::allclose(expected, exact, 1e-3, 1e-3),
        name,
        ": rounding has no effect for ",
        quantizer);
    TORCH_CHECK(
        torch::allclose(actual, expected, 1e-4, 1e-4),
        name,
        ": the wrong tensor or axis reaches ",
        quantizer);
  }
}

template <typename Module>
void check(const Layouts& layouts = {"bhtd", "bhtd", "bhtd"}) {
  Module module;
  module.eval();
  check(module.name(), module, layouts, [&](const Inputs& x) {
    return module.forward(x[0].clone(), x[1].clone(), x[2].clone());
  });
}

} // namespace roles
