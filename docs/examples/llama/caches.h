// The caches of all layers, for the programs around the model.
#pragma once

#include <vector>

#include "model.h"

namespace llama {

using Caches = std::vector<KvCache>;

/// A cache for each layer, each made from `arguments`.
template <typename... Arguments>
Caches make_caches(const Config& config, Arguments... arguments) {
  Caches caches;
  caches.reserve(config.num_hidden_layers);
  for (int64_t i = 0; i < config.num_hidden_layers; ++i) {
    caches.emplace_back(config, arguments...);
  }
  return caches;
}

/// Pieces keep the mask small, and leave out most scores that it would hide.
inline constexpr int64_t kPrefillPiece = 512;

inline void prefill(
    LanguageModel model, const torch::Tensor& tokens, Caches& caches) {
  for (int64_t first = 0; first < tokens.size(1); first += kPrefillPiece) {
    model->transformer(
        tokens.slice(1, first, first + kPrefillPiece), first, caches);
  }
}

/// The keys and values of the first `count` tokens, which an update of no
/// tokens returns.
template <typename Cache>
auto history(Cache& cache, const Config& config, int64_t count) {
  const auto none =
      torch::empty({1, config.num_key_value_heads, 0, config.head_dim});
  return cache.update(count, none, none); // attnquant: off
}

} // namespace llama
