#pragma once

#include <torch/nn/module.h>

#include <filesystem>
#include <functional>
#include <memory>

namespace quality {

/// A language model that the tool has rewritten.
struct Subject {
  /// Token ids [batch, token] to hidden states [batch, token, channel]. Each
  /// call continues the sequences of the calls before it. A copy goes on from
  /// the same point, and overwrites what an earlier copy added to the caches.
  using Decoder = std::function<at::Tensor(const at::Tensor&)>;

  /// The hidden states of whole windows, in one causal pass.
  at::Tensor pass(const at::Tensor& windows) const {
    return start(windows.size(0), windows.size(1))(windows);
  }

  at::Tensor logits(const at::Tensor& hidden) const {
    return hidden.matmul(output_weight.t());
  }

  std::shared_ptr<torch::nn::Module> module;
  /// [vocabulary, channel]. The output layer has no bias.
  at::Tensor output_weight;
  /// A decoder with empty caches, for `batch` sequences of `capacity` tokens.
  std::function<Decoder(int64_t batch, int64_t capacity)> start;
};

/// Reads a Hugging Face model folder. Each example defines this.
Subject load_subject(const std::filesystem::path& folder);

} // namespace quality
