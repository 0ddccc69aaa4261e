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
  std::function<size_t()> cache_bytes;
};

struct Generation {
  std::vector<int64_t> tokens;
  /// [token, vocab_size]: the prompt's rows, and one for each later step.
  at::Tensor logits;
};

/// Prefills the job's prompt, and then decodes greedily, a token at a time.
Generation generate(const Decoder& decoder, const examples::Job& job);

/// The most tokens that a cache must hold for `job`.
int64_t cache_capacity(const examples::Job& job);

/// Scores the job's text and answers its prompt with each decoder, and writes
/// the results to `name`.json in the job's folder.
void evaluate(
    const std::string& name,
    const std::vector<Decoder>& decoders,
    const examples::Job& job);

/// Calls `run` for each recipe. Where that throws, says why and goes on: not
/// every recipe suits every program.
void for_each_usable_recipe(
    const examples::Job& job,
    const std::function<void(const examples::Job::Recipe&)>& run);

} // namespace llama
