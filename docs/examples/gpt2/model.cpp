#include "model.h"

#include <cmath>
#include <limits>

namespace gpt2 {

namespace nn = torch::nn;

static nn::LayerNorm layer_norm(const Config& config) {
  return nn::LayerNorm(
      nn::LayerNormOptions({config.n_embd}).eps(config.layer_norm_epsilon));
}

AttentionImpl::AttentionImpl(const Config& config) : n_head_(config.n_head) {
  const int64_t width = config.n_embd;
  c_attn_ = register_module("c_attn", nn::Linear(width, 3 * width));
  c_proj_ = register_module("c_proj", nn::Linear(width, width));
  dropout_ = register_module("dropout", nn::Dropout(config.dropout));
}

torch::Tensor AttentionImpl::forward(const torch::Tensor& x, KvCache* cache) {
  const int64_t B = x.size(0), T = x.size(1), C = x.size(2);
  const int64_t head_size = C / n_head_;

  auto qkv = c_attn_(x).split(C, 2);
  auto q = qkv[0].view({B, T, n_head_, head_size}).transpose(1, 2);
  auto k = qkv[1].view({B, T, n_head_, head_size}).transpose(1, 2);
  auto v = qkv[2].view({B, T, n_head_, head_size}).transpose(1, 2);
  if (cache) {
    k = cache->keys.append(k);
    v = cache->values.append(v);
  }

  const int64_t past = k.size(2) - T;
  auto future = x.new_ones({T, past + T}, torch::kBool).triu(past + 1);
  auto scores = torch::matmul(q, k.transpose(-2, -1));
  scores.div_(std::sqrt(head_size));
  scores.masked_fill_(future, -std::numeric_limits<float>::infinity());
  auto weights = dropout_(torch::softmax(scores, -1));
  auto y = torch::matmul(weights, v);

  return c_proj_(y.transpose(1, 2).reshape({B, T, C}));
}

MlpImpl::MlpImpl(const Config& config) {
  const int64_t width = config.n_embd;
  c_fc_ = register_module("c_fc", nn::Linear(width, config.n_inner));
  c_proj_ = register_module("c_proj", nn::Linear(config.n_inner, width));
}

torch::Tensor MlpImpl::forward(const torch::Tensor& x) {
  return c_proj_(torch::gelu(c_fc_(x), "tanh"));
}

BlockImpl::BlockImpl(const Config& config) {
  ln_1_ = register_module("ln_1", layer_norm(config));
  attn_ = register_module("attn", Attention(config));
  ln_2_ = register_module("ln_2", layer_norm(config));
  mlp_ = register_module("mlp", Mlp(config));
  dropout_ = register_module("dropout", nn::Dropout(config.dropout));
}

torch::Tensor BlockImpl::forward(torch::Tensor x, KvCache* cache) {
  x = x + dropout_(attn_(ln_1_(x), cache));
  return x + dropout_(mlp_(ln_2_(x)));
}

TransformerImpl::TransformerImpl(const Config& config) {
  const int64_t width = config.n_embd;
  wte = register_module("wte", nn::Embedding(config.vocab_size, width));
  wpe_ = register_module("wpe", nn::Embedding(config.n_positions, width));
  dropout_ = register_module("dropout", nn::Dropout(config.dropout));
  for (int64_t i = 0; i < config.n_layer; ++i) {
    blocks_->push_back(Block(config));
  }
  register_module("h", blocks_);
  ln_f_ = register_module("ln_f", layer_norm(config));
}

torch::Tensor TransformerImpl::forward(
    const torch::Tensor& tokens, std::vector<KvCache>* caches) {
  const int64_t past = caches ? caches->at(0).keys.length() : 0;
  auto positions = torch::arange(past, past + tokens.size(1), tokens.options());
  auto x = dropout_(wte(tokens) + wpe_(positions));
  for (size_t i = 0; i < blocks_->size(); ++i) {
    x = blocks_[i]->as<Block>()->forward(x, caches ? &caches->at(i) : nullptr);
  }
  return ln_f_(x);
}

LanguageModelImpl::LanguageModelImpl(const Config& config) {
  transformer = register_module("transformer", Transformer(config));
}

torch::Tensor LanguageModelImpl::forward(const torch::Tensor& tokens) {
  // The output layer shares the weights of the token embedding.
  return torch::matmul(transformer(tokens), transformer->wte->weight.t());
}

} // namespace gpt2
