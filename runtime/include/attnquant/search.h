// Which keys and values should get which format, within a budget of bits.
#pragma once

#include <attnquant/api.h>
#include <attnquant/compare.h>
#include <attnquant/model.h>
#include <attnquant/recipe.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace attnquant {

struct SearchOptions {
  /// The budget for each cached value, with scales and exact tokens.
  double bits = 0;
  /// Each k and v quantizer gets what one of these would give it. By default,
  /// `int4_kv` at 2, 3, 4 and 8 bits, without its exact tokens at the cache.
  std::vector<Recipe> candidates = {};
  /// Calibrates, as for `quantize`. By default, `run`.
  std::function<void()> loop = {};
  /// Both as in CompareOptions.
  std::optional<int64_t> context = {};
  std::optional<bool> logits = {};
  /// Follows each step. By default, stderr gets a line every few seconds.
  std::function<void(int64_t done, int64_t total)> progress = {};
};

struct SearchResult {
  Recipe recipe;
  /// For each cached value, at most the budget.
  double bits = 0;
  /// Of `run` under `recipe`.
  OutputError output;
};

/// Measures what each k and v quantizer alone does to the output of `run` under
/// each candidate, and mixes the candidates for the least harm: KL divergence
/// for logits, else squared error. Leaves the model as it was, like `compare`.
ATTNQUANT_API SearchResult search_recipe(
    ModelRef model,
    const std::function<at::Tensor()>& run,
    const SearchOptions& options);

} // namespace attnquant
