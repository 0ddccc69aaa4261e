#include "model.h"

namespace llama {

namespace nn = torch::nn;

static nn::Linear projection(int64_t in, int64_t out) {
  return nn::Linear(nn::LinearOptions(in, out).bias(false));
}

/// [batch, token, head * channel] to [batch, head, token, channel].
static torch::Tensor split_heads(const torch::Tensor& x, int64_t head_dim) {
  return x.view({x.size(0), x.size(1), -1, head_dim}).transpose(1, 2);
}

static torch::Tensor rotate(const torch::Tensor& x, const Positions& at) {
  const auto halves = x.chunk(2, -1);
  return x * at.cos + torch::cat({-halves[1], halves[0]}, -1) * at.sin;
}

[[maybe_unused]] static torch::Tensor repeat_heads(
    const torch::Tensor& x, int64_t times) {
  const int64_t B = x.size(0), H = x.size(1), T = x.size(2), D = x.size(3);
  return x.unsqueeze(2)
      .expand({B, H, times, T, D})
      .reshape({B, H * times, T, D});
}

Positions::Positions(const Config& config, int64_t first, int64_t count)
    : first(first) {
  const auto exponents =
      torch::arange(0, config.head_dim, 2, torch::kFloat32) / config.head_dim;
  const auto angles = torch::outer(
      torch::arange(first, first + count, torch::kFloat32),
      torch::pow(config.rope_theta, exponents).reciprocal());
  cos = angles.cos().repeat({1, 2});
  sin = angles.sin().repeat({1, 2});
  mask = torch::ones({count, first + count}, torch::kBool).tril(first);
}

RmsNormImpl::RmsNormImpl(const Config& config) : eps_(config.rms_norm_eps) {
  weight_ = register_parameter("weight", torch::ones({config.hidden_size}));
}

torch::Tensor RmsNormImpl::forward(const torch::Tensor& x) {
  return torch::rms_norm(x, weight_.sizes(), weight_, eps_);
}

AttentionImpl::AttentionImpl(const Config& config)
    : head_dim_(config.head_dim),
      group_size_(config.num_attention_heads / config.num_key_value_heads) {
  const int64_t width = config.hidden_size;
  const int64_t q_width = config.num_attention_heads * head_dim_;
  const int64_t kv_width = config.num_key_value_heads * head_dim_;
  q_proj_ = register_module("q_proj", projection(width, q_width));
  k_proj_ = register_module("k_proj", projection(width, kv_width));
  v_proj_ = register_module("v_proj", projection(width, kv_width));
  o_proj_ = register_module("o_proj", projection(q_width, width));
}

torch::Tensor AttentionImpl::forward(
    const torch::Tensor& x, const Positions& positions, KvCache& cache) {
  auto q = rotate(split_heads(q_proj_(x), head_dim_), positions);
  auto k = rotate(split_heads(k_proj_(x), head_dim_), positions);
  auto v = split_heads(v_proj_(x), head_dim_);

  auto [keys, values] = cache.update(positions.first, k, v);
#ifndef LLAMA_NO_HEAD_REPEAT
  // Without these copies, SDPA itself shares each head among its group.
  keys = repeat_heads(keys, group_size_);
  values = repeat_heads(values, group_size_);
#endif

  auto y = torch::scaled_dot_product_attention(
      q,
      keys,
      values,
      positions.mask,
      /*dropout_p=*/0,
      /*is_causal=*/false,
      /*scale=*/std::nullopt,
      /*enable_gqa=*/true);
  return o_proj_(y.transpose(1, 2).flatten(2));
}

MlpImpl::MlpImpl(const Config& config) {
  const int64_t width = config.hidden_size, inner = config.intermediate_size;
  gate_proj_ = register_module("gate_proj", projection(width, inner));
  up_proj_ = register_module("up_proj", projection(width, inner));
  down_proj_ = register_module("down_proj", projection(inner, width));
}

torch::Tensor MlpImpl::forward(const torch::Tensor& x) {
  return down_proj_(torch::silu(gate_proj_(x)) * up_proj_(x));
}

LayerImpl::LayerImpl(const Config& config) {
  input_norm_ = register_module("input_layernorm", RmsNorm(config));
  self_attn_ = register_module("self_attn", Attention(config));
  post_attention_norm_ =
      register_module("post_attention_layernorm", RmsNorm(config));
  mlp_ = register_module("mlp", Mlp(config));
}

torch::Tensor LayerImpl::forward(
    torch::Tensor x, const Positions& positions, KvCache& cache) {
  x = x + self_attn_(input_norm_(x), positions, cache);
  return x + mlp_(post_attention_norm_(x));
}

TransformerImpl::TransformerImpl(const Config& config) : config_(config) {
  embed_tokens_ = register_module(
      "embed_tokens", nn::Embedding(config.vocab_size, config.hidden_size));
  for (int64_t i = 0; i < config.num_hidden_layers; ++i) {
    layers_->push_back(Layer(config));
  }
  register_module("layers", layers_);
  norm_ = register_module("norm", RmsNorm(config));
}

torch::Tensor TransformerImpl::forward(
    const torch::Tensor& tokens,
    int64_t position,
    std::vector<KvCache>& caches) {
  const Positions positions(config_, position, tokens.size(1));
  auto x = embed_tokens_(tokens);
  for (size_t i = 0; i < layers_->size(); ++i) {
    x = layers_[i]->as<Layer>()->forward(x, positions, caches.at(i));
  }
  return norm_(x);
}

LanguageModelImpl::LanguageModelImpl(const Config& config) {
  transformer = register_module("model", Transformer(config));
  lm_head_ = register_module(
      "lm_head", projection(config.hidden_size, config.vocab_size));
}

torch::Tensor LanguageModelImpl::forward(
    const torch::Tensor& tokens,
    int64_t position,
    std::vector<KvCache>& caches) {
  return lm_head_(transformer(tokens, position, caches));
}

} // namespace llama
