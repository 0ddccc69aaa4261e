#pragma once

#include <torch/torch.h>

#include <vector>

#include "cache.h"
#include "config.h"

namespace gpt2 {

class AttentionImpl : public torch::nn::Module {
 public:
  explicit AttentionImpl(const Config& config);
  torch::Tensor forward(const torch::Tensor& x, KvCache* cache);

 private:
  int64_t n_head_;
  torch::nn::Linear c_attn_{nullptr};
  torch::nn::Linear c_proj_{nullptr};
  torch::nn::Dropout dropout_{nullptr};
};
TORCH_MODULE(Attention);

class MlpImpl : public torch::nn::Module {
 public:
  explicit MlpImpl(const Config& config);
  torch::Tensor forward(const torch::Tensor& x);

 private:
  torch::nn::Linear c_fc_{nullptr};
  torch::nn::Linear c_proj_{nullptr};
};
TORCH_MODULE(Mlp);

class BlockImpl : public torch::nn::Module {
 public:
  explicit BlockImpl(const Config& config);
  torch::Tensor forward(torch::Tensor x, KvCache* cache);

 private:
  torch::nn::LayerNorm ln_1_{nullptr};
  Attention attn_{nullptr};
  torch::nn::LayerNorm ln_2_{nullptr};
  Mlp mlp_{nullptr};
  torch::nn::Dropout dropout_{nullptr};
};
TORCH_MODULE(Block);

class TransformerImpl : public torch::nn::Module {
 public:
  explicit TransformerImpl(const Config& config);

  /// Token ids [batch, token] to hidden states [batch, token, n_embd].
  /// `caches`, if given, has one entry for each layer and holds the tokens
  /// before these.
  torch::Tensor forward(
      const torch::Tensor& tokens, std::vector<KvCache>* caches = nullptr);

  torch::nn::Embedding wte{nullptr};

 private:
  torch::nn::Embedding wpe_{nullptr};
  torch::nn::Dropout dropout_{nullptr};
  torch::nn::ModuleList blocks_;
  torch::nn::LayerNorm ln_f_{nullptr};
};
TORCH_MODULE(Transformer);

/// GPT-2, with the parameter names of its Hugging Face checkpoints.
class LanguageModelImpl : public torch::nn::Module {
 public:
  explicit LanguageModelImpl(const Config& config);

  /// Token ids [batch, token] to logits [batch, token, vocab_size].
  torch::Tensor forward(const torch::Tensor& tokens);

  Transformer transformer{nullptr};
};
TORCH_MODULE(LanguageModel);

} // namespace gpt2
