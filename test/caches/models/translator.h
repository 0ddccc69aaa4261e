// An encoder-decoder with beam search. Here each layer does feed the next.
#pragma once

#include "parts.h"

namespace cache_models::translator {

constexpr int64_t kVocabulary = 50, kBeams = 4;

struct Past {
  void reorder(const Tensor& parents) {
    k = k.index_select(0, parents);
    v = v.index_select(0, parents);
  }

  Tensor k, v;
};

struct Sublayer : Projections {
  Sublayer() : Projections(kKvHeads, kKvHeads) {}

  Tensor add_and_norm(const Tensor& x, const Tensor& context) {
    return torch::layer_norm(x + wo(join(context)), {kWidth});
  }

  torch::nn::Linear wo =
      register_module("wo", torch::nn::Linear(kKvHeads* kChannels, kWidth));
};

struct EncoderAttention : Sublayer {
  Tensor forward(const Tensor& x) {
    auto q = split(wq(x)), k = split(wk(x)), v = split(wv(x));
    return add_and_norm(x, at::scaled_dot_product_attention(q, k, v));
  }
};

struct SelfAttention : Sublayer {
  Tensor forward(const Tensor& x, Past& past) {
    const int64_t position = past.k.defined() ? past.k.size(2) : 0;
    auto q = rotate(split(wq(x)), position);
    auto k = rotate(split(wk(x)), position);
    auto v = split(wv(x));
    past.k = position == 0 ? k : torch::cat({past.k, k}, 2);
    past.v = position == 0 ? v : torch::cat({past.v, v}, 2);
    auto weights = torch::matmul(q, past.k.transpose(-2, -1)).softmax(-1);
    return add_and_norm(x, torch::matmul(weights, past.v));
  }
};

struct CrossAttention : Sublayer {
  Tensor forward(const Tensor& x, const Tensor& encoded, Past& past) {
    if (!past.k.defined()) {
      past.k = split(wk(encoded));
      past.v = split(wv(encoded));
    }
    auto scores = torch::matmul(split(wq(x)), past.k.transpose(-2, -1));
    return add_and_norm(x, torch::matmul(scores.softmax(-1), past.v));
  }
};

/// Translates the prompt's first sequence. It emits the best hypothesis so far,
/// as many times as there are steps.
struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    const Tensor encoded = encoder->forward(steps.front().narrow(0, 0, 1));
    std::vector<Past> pasts(kLayers), memories(kLayers);
    Tensor tokens = torch::zeros({1, 1}, torch::kLong);
    Tensor scores = torch::zeros({1});
    for (size_t step = 0; step < steps.size(); ++step) {
      Tensor x = embedding(tokens.slice(1, -1)) + positions[tokens.size(1)];
      for (int64_t i = 0; i < kLayers; ++i) {
        x = own[i]->forward(x, pasts[i]);
        x = cross[i]->forward(x, encoded, memories[i]);
      }
      const auto totals =
          scores.unsqueeze(1) + head(x.squeeze(1)).log_softmax(-1);
      Tensor best;
      std::tie(scores, best) = totals.flatten().topk(kBeams);
      const auto parents = best.floor_divide(kVocabulary);
      tokens = torch::cat(
          {tokens.index_select(0, parents), (best % kVocabulary).unsqueeze(1)},
          1);
      for (int64_t i = 0; i < kLayers; ++i) {
        pasts[i].reorder(parents);
        memories[i].reorder(parents);
      }
      emit(tokens[0]);
    }
  }

  torch::nn::Module& part(const std::string& name) {
    return *register_module(name, std::make_shared<torch::nn::Module>());
  }

  std::shared_ptr<EncoderAttention> encoder =
      register_module("encoder", std::make_shared<EncoderAttention>());
  std::vector<std::shared_ptr<SelfAttention>> own =
      add_layers<SelfAttention>(part("own"));
  std::vector<std::shared_ptr<CrossAttention>> cross =
      add_layers<CrossAttention>(part("cross"));
  torch::nn::Embedding embedding =
      register_module("embedding", torch::nn::Embedding(kVocabulary, kWidth));
  Tensor positions = torch::randn({kCapacity, kWidth});
  torch::nn::Linear head =
      register_module("head", torch::nn::Linear(kWidth, kVocabulary));
};

} // namespace cache_models::translator
