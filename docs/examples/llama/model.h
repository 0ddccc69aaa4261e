#pragma once

#include <torch/torch.h>

#include <vector>

#include "cache.h"
#include "config.h"

namespace llama {

/// Where the new tokens lie in their sequence. All layers share this.
struct Positions {
  Positions(const Config& config, int64_t first, int64_t count);

  int64_t first;
  /// Of the rotary angles, [token, channel].
  torch::Tensor cos;
  torch::Tensor sin;
  /// [token, key], true where the token may attend.
  torch::Tensor mask;
};

class RmsNormImpl : public torch::nn::Module {
 public:
  explicit RmsNormImpl(const Config& config);
  torch::Tensor forward(const torch::Tensor& x);

 private:
  double eps_;
  torch::Tensor weight_;
};
TORCH_MODULE(RmsNorm);

class AttentionImpl : public torch::nn::Module {
 public:
  explicit AttentionImpl(const Config& config);
  torch::Tensor forward(
      const torch::Tensor& x, const Positions& positions, KvCache& cache);

 private:
  int64_t head_dim_;
  /// How many query heads share a key head.
  [[maybe_unused]] int64_t group_size_;
  torch::nn::Linear q_proj_{nullptr};
  torch::nn::Linear k_proj_{nullptr};
  torch::nn::Linear v_proj_{nullptr};
  torch::nn::Linear o_proj_{nullptr};
};
TORCH_MODULE(Attention);

class MlpImpl : public torch::nn::Module {
 public:
  explicit MlpImpl(const Config& config);
  torch::Tensor forward(const torch::Tensor& x);

 private:
  torch::nn::Linear gate_proj_{nullptr};
  torch::nn::Linear up_proj_{nullptr};
  torch::nn::Linear down_proj_{nullptr};
};
TORCH_MODULE(Mlp);

class LayerImpl : public torch::nn::Module {
 public:
  explicit LayerImpl(const Config& config);
  torch::Tensor forward(
      torch::Tensor x, const Positions& positions, KvCache& cache);

 private:
  RmsNorm input_norm_{nullptr};
  Attention self_attn_{nullptr};
  RmsNorm post_attention_norm_{nullptr};
  Mlp mlp_{nullptr};
};
TORCH_MODULE(Layer);

class TransformerImpl : public torch::nn::Module {
 public:
  explicit TransformerImpl(const Config& config);

  /// Token ids [batch, token] to hidden states [batch, token, hidden_size].
  torch::Tensor forward(
      const torch::Tensor& tokens,
      int64_t position,
      std::vector<KvCache>& caches);

 private:
  Config config_;
  torch::nn::Embedding embed_tokens_{nullptr};
  torch::nn::ModuleList layers_;
  RmsNorm norm_{nullptr};
};
TORCH_MODULE(Transformer);

/// Llama, with the parameter names of its Hugging Face checkpoints.
class LanguageModelImpl : public torch::nn::Module {
 public:
  explicit LanguageModelImpl(const Config& config);

  /// Token ids [batch, token] to logits [batch, token, vocab_size]. `caches`
  /// has an entry for each layer, and holds the `position` tokens before these.
  torch::Tensor forward(
      const torch::Tensor& tokens,
      int64_t position,
      std::vector<KvCache>& caches);

  Transformer transformer{nullptr};

 private:
  torch::nn::Linear lm_head_{nullptr};
};
TORCH_MODULE(LanguageModel);

} // namespace llama
