// One way to build the Llama example's model. All forms define the same
// classes, so each is a library that main.cpp loads. In one process they can
// share the weights and take turns.
#pragma once

#include <torch/nn/module.h>

#include <memory>
#include <utility>
#include <vector>

#include "checkpoint.h"

namespace decode {

/// The keys and values of each layer, as floats.
using History = std::vector<std::pair<at::Tensor, at::Tensor>>;

class Form {
 public:
  virtual ~Form() = default;

  virtual torch::nn::Module& module() = 0;

  /// Runs the model on `tokens`, in caches of their own.
  virtual History prefill(const at::Tensor& tokens) = 0;

  /// Makes caches of `capacity` tokens, and stores the first `count` of
  /// `history` as a prefill would.
  virtual void start(
      const History& history, int64_t count, int64_t capacity) = 0;

  /// The logits of the tokens from `position` on.
  virtual at::Tensor step(const at::Tensor& tokens, int64_t position) = 0;

  /// Frees the caches.
  virtual void stop() = 0;
};

extern "C" void make_form(
    const llama::Checkpoint& checkpoint, std::unique_ptr<Form>& form);

} // namespace decode
