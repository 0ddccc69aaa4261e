// Which keys and values should get which format, within a budget of bits.
#pragma once

#include <attnquant/api.h>
#include <attnquant/compare.h>
#include <attnquant/model.h>
#include <attnquant/recipe.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace attnquant {

struct SearchOptions {
  /// The budget for each cached value, with scales and exact tokens.
  double bits = 0;
  /// Each k and v quantizer gets what one of these would give it. By default,
  /// `int4_kv` at 2, 3, 4 and 8 bits and `int3_kv` at 2, 3 and 4. They lose
  /// their exact tokens under --kv-at=cache.
  std::vector<Recipe> candidates = {};
  /// Calibrates, as for `quantize`. By default, `run`.
  std::function<void()> loop = {};
  /// Both as in CompareOptions.
  std::optional<int64_t> context = {};
  std::optional<bool> logits = {};
  /// Follows each step. By default, stderr gets a line every few seconds.
  std::function<void(int64_t done, int64_t total)> progress = {};
  /// A wildcard for the k and v quantizers to search. The others stay off, and
  /// are no part of the budget.
  std::string quantizer_name = "*";
};

struct SearchResult {
  Recipe recipe;
  /// For each cached value, at most the budget. This is a projection to the
  /// `context`, or else to the largest input.
  double bits = 0;
  /// Of `run` under `recipe`.
  OutputError output;
  /// For each cached value in the run that gave `output`.
  double measured_bits = 0;
};

/// Measures what each cached k and v quantizer alone does to the output of
/// `run` under each candidate, and mixes the candidates for the least harm: KL
/// divergence for logits, else squared error. Beyond 100 runs, it measures one
/// width of a format and estimates the others. Leaves the model as it was.
ATTNQUANT_API SearchResult search_recipe(
    ModelRef model,
    const std::function<at::Tensor()>& run,
    const SearchOptions& options);

} // namespace attnquant
