#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint.h"
#include "cost.h"
#include "evaluate.h"
#include "model.h"

namespace llama {

inline Decoder make_decoder(
    std::string label,
    const LanguageModel& model,
    std::vector<KvCache> caches) {
  const auto state = std::make_shared<std::vector<KvCache>>(std::move(caches));
  const auto forward = [model = model.ptr(), state](
                           const torch::Tensor& tokens, int64_t position) {
    return model->forward(tokens, position, *state);
  };
  const auto fill =
      [state](
          int64_t position, const torch::Tensor& k, const torch::Tensor& v) {
        for (KvCache& cache : *state) {
          cache.update(position, k, v);
        }
      };
  const auto cache_bytes = [state] {
    size_t bytes = 0;
    for (const KvCache& cache : *state) {
      bytes += cache.nbytes();
    }
    return bytes;
  };
  // One token shows whether the model and the caches suit each other.
  forward(torch::zeros({1, 1}, torch::kLong), 0);
  return {std::move(label), forward, fill, cache_bytes};
}

/// A cache for each layer, each made from `arguments`.
template <typename... Arguments>
std::vector<KvCache> make_caches(const Config& config, Arguments... arguments) {
  std::vector<KvCache> caches;
  caches.reserve(config.num_hidden_layers);
  for (int64_t i = 0; i < config.num_hidden_layers; ++i) {
    caches.emplace_back(config, arguments...);
  }
  return caches;
}

} // namespace llama
