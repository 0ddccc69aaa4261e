#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

#include "common/job.h"

namespace llama {

/// A model with its caches, whichever way they store keys and values.
struct Decoder {
  std::string label;
  /// Token ids [1, token] and the position of the first, to logits.
  std::function<at::Tensor(const at::Tensor&, int64_t)> forward;
  /// Gives every layer's cache these keys and values, at a position.
  std::function<void(int64_t, const at::Tensor&, const at::Tensor&)> fill;
  std::function<size_t()> cache_bytes;
};

/// The most tokens that a cache must hold for `job`.
int64_t cache_capacity(const examples::Job& job);

/// Scores the job's text and answers its prompt with each decoder, and writes
/// the results to `name`.json in the job's folder. The logits of each answer go
/// to `name`-`label`.f32.
void evaluate(
    const std::string& name,
    const std::vector<Decoder>& decoders,
    const examples::Job& job);

} // namespace llama
