#include "quality/predictions.h"

#include <torch/serialize.h>
#include <torch/types.h>

#include <cmath>
#include <vector>

#include "common/errors.h"

namespace quality {
namespace {

/// Limits the memory that logits take.
constexpr int64_t kRowsAtOnce = 512;

double average(const at::Tensor& x) {
  return x.mean(at::kDouble).item<double>();
}

} // namespace

// A softmax between two products looks like attention.
// attnquant: off
Predictions predict(
    const Subject& subject,
    const at::Tensor& hidden,
    const at::Tensor& windows,
    bool is_reference) {
  const auto rows = hidden.slice(1, 0, -1).flatten(0, 1);
  const auto next_tokens = windows.slice(1, 1).reshape({-1, 1});
  std::vector<at::Tensor> normalizers, losses, likeliest, expected;
  for (int64_t first = 0; first < rows.size(0); first += kRowsAtOnce) {
    const int64_t end = first + kRowsAtOnce;
    auto logits = subject.logits(rows.slice(0, first, end));
    const auto next_logit = logits.gather(1, next_tokens.slice(0, first, end));
    const auto [largest, token] = logits.max(1, /*keepdim=*/true);
    const auto odds = logits.sub_(largest).exp_();
    const auto total = odds.sum(1, /*keepdim=*/true);
    // In float64, because a small divergence is a difference of two of these.
    normalizers.push_back(total.to(at::kDouble).log() + largest);
    losses.push_back(normalizers.back() - next_logit);
    likeliest.push_back(token);
    if (is_reference) {
      expected.push_back(odds.matmul(subject.output_weight) / total);
    }
  }
  return {
      rows,
      at::cat(normalizers),
      at::cat(losses),
      at::cat(likeliest),
      is_reference ? at::cat(expected) : at::Tensor()};
}

void save_reference(
    const Predictions& reference, const std::filesystem::path& path) {
  const auto& [hidden, normalizer, loss, likeliest, expected] = reference;
  torch::save(
      std::vector{hidden, normalizer, loss, likeliest, expected},
      path.string());
}

Predictions load_reference(const std::filesystem::path& path) {
  return examples::naming_file(path, [&] {
    std::vector<at::Tensor> all;
    torch::load(all, path.string());
    return Predictions{all.at(0), all.at(1), all.at(2), all.at(3), all.at(4)};
  });
}

nlohmann::json score(const Predictions& ours, const Predictions& reference) {
  const auto shift = ours.hidden.to(at::kDouble) - reference.hidden;
  const auto divergence =
      ours.log_normalizer - reference.log_normalizer -
      (reference.expected_weight * shift).sum(1, /*keepdim=*/true);
  const double* losses = ours.log_loss.const_data_ptr<double>();
  return {
      {"perplexity", std::exp(average(ours.log_loss))},
      {"kl_divergence", average(divergence)},
      {"top1_agreement",
       average(ours.likeliest_token == reference.likeliest_token)},
      {"log_losses", std::vector(losses, losses + ours.log_loss.numel())}};
}

} // namespace quality
