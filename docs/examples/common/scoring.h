#pragma once

#include <ATen/core/Tensor.h>
#include <nlohmann/json.hpp>

#include <functional>
#include <string>
#include <vector>

namespace examples {

/// A language model under test: token ids [1, token] to logits.
struct Candidate {
  std::string label;
  std::function<at::Tensor(const at::Tensor&)> forward;
};

size_t hash_bytes(const at::Tensor& tensor);

/// Calls `visit` on each window, and reports progress on stderr.
void for_each_window(
    const std::string& task,
    const std::vector<at::Tensor>& windows,
    const std::function<void(const at::Tensor&)>& visit);

/// One object per candidate: its `label`, its `perplexity`, its `logit_error`
/// (root mean square, against the first candidate) and `logit_hashes`, which
/// hash the bytes of each window's logits.
nlohmann::json score(
    const std::vector<Candidate>& candidates,
    const std::vector<at::Tensor>& windows);

/// Seconds per forward pass, as [candidate][round]. Each round runs every
/// candidate once, so that a drift of the machine's speed affects all alike.
std::vector<std::vector<double>> time_forward(
    const std::vector<Candidate>& candidates,
    const at::Tensor& window,
    int rounds);

} // namespace examples
