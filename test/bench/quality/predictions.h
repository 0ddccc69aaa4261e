// Scores hidden states against the text and against the float model.
//
// The float model's logits would take gigabytes, and are not needed. With
// logits z = W h, probabilities p, and Z the sum of exp(z):
//
//   KL(p || p') = log Z' - log Z - (p W) . (h' - h)
#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>

#include "quality/subject.h"

namespace quality {

/// Each tensor has a row for every token that another follows in its window.
struct Predictions {
  at::Tensor hidden;
  /// log Z.
  at::Tensor log_normalizer;
  /// Of the token that follows.
  at::Tensor log_loss;
  at::Tensor likeliest_token;
  /// p W. Only a reference has it.
  at::Tensor expected_weight;
};

/// `hidden` is [window, token, channel], and `windows` is [window, token].
Predictions predict(
    const Subject& subject,
    const at::Tensor& hidden,
    const at::Tensor& windows,
    bool is_reference);

void save_reference(
    const Predictions& reference, const std::filesystem::path& path);
Predictions load_reference(const std::filesystem::path& path);

/// `perplexity`, `kl_divergence` in nats, `top1_agreement`, and the
/// `log_losses` of all predictions.
nlohmann::json score(const Predictions& ours, const Predictions& reference);

} // namespace quality
