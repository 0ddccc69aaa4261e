// The small causal language model that the samples call `model`. The test
// rewrites it with --ops attention,linear,conv.
#pragma once

#include "../src/attention.h"

namespace gpt {

using torch::Tensor;

constexpr int64_t kVocabulary = 64, kHeads = 2, kHeadSize = 64;
constexpr int64_t kWidth = kHeads * kHeadSize;

struct Stem : torch::nn::Module {
  Tensor forward(const Tensor& tokens) {
    return conv(table.index({tokens}).mT()).mT();
  }

  Tensor table = torch::randn({kVocabulary, kWidth});
  torch::nn::Conv1d conv =
      register_module("conv", torch::nn::Conv1d(kWidth, kWidth, 1));
};

struct SelfAttention : AttentionImpl {
  Tensor attend(const Tensor& x) {
    // Trained keys have such channels, and `compare` flags them.
    Tensor k = k_proj(x);
    k.select(-1, 3).mul_(60);
    k.select(-1, 7).add_(offset);
    return forward(heads(x) * 0.1, heads(k), heads(v_proj(x)))
        .transpose(1, 2)
        .flatten(2);
  }
  static Tensor heads(const Tensor& x) {
    return x.unflatten(-1, {kHeads, kHeadSize}).transpose(1, 2);
  }

  float offset = 0;
  torch::nn::Linear k_proj =
      register_module("k_proj", torch::nn::Linear(kWidth, kWidth));
  torch::nn::Linear v_proj =
      register_module("v_proj", torch::nn::Linear(kWidth, kWidth));
};

struct Block : torch::nn::Module {
  std::shared_ptr<SelfAttention> attn =
      register_module("attn", std::make_shared<SelfAttention>());
};

struct Model : torch::nn::Module {
  Model() {
    auto list = register_module("blocks", std::make_shared<Module>());
    for (const char* name : {"0", "1", "2"}) {
      blocks.push_back(list->register_module(name, std::make_shared<Block>()));
    }
    blocks.front()->attn->offset = 40;
  }

  Tensor forward(const Tensor& tokens) {
    Tensor x = stem->forward(tokens);
    for (const auto& block : blocks) {
      x = x + block->attn->attend(x);
    }
    return lm_head(x);
  }

  std::shared_ptr<Stem> stem =
      register_module("stem", std::make_shared<Stem>());
  std::vector<std::shared_ptr<Block>> blocks;
  torch::nn::Linear lm_head =
      register_module("lm_head", torch::nn::Linear(kWidth, kVocabulary));
};

} // namespace gpt
