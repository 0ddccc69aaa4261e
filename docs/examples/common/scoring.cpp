#include "common/scoring.h"

#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/mse_loss.h>

#include <chrono>
#include <cmath>
#include <iostream>
#include <string_view>

namespace examples {
namespace {

struct Totals {
  double log_loss = 0;
  double squared_error = 0;
  std::vector<size_t> hashes;
};

/// Summed over every token of the window but the first, which has no context.
double log_loss(const at::Tensor& logits, const at::Tensor& window) {
  const auto losses = at::cross_entropy_loss(
      logits[0].slice(0, 0, -1),
      window[0].slice(0, 1),
      /*weight=*/{},
      at::Reduction::None);
  return losses.sum(at::kDouble).item<double>();
}

void report_progress(const std::string& task, size_t done, size_t total) {
  std::cerr << task << ": " << done << " of " << total << '\n';
}

} // namespace

size_t hash_bytes(const at::Tensor& tensor) {
  const auto dense = tensor.contiguous();
  return std::hash<std::string_view>()(
      {static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()});
}

void for_each_window(
    const std::string& task,
    const std::vector<at::Tensor>& windows,
    const std::function<void(const at::Tensor&)>& visit) {
  for (size_t i = 0; i < windows.size(); ++i) {
    report_progress(task + ", window", i + 1, windows.size());
    visit(windows[i]);
  }
}

nlohmann::json score(
    const std::vector<Candidate>& candidates,
    const std::vector<at::Tensor>& windows) {
  std::vector<Totals> totals(candidates.size());
  double tokens = 0;
  for_each_window("scoring", windows, [&](const at::Tensor& window) {
    const auto length = static_cast<double>(window.size(1));
    tokens += length;
    at::Tensor reference;
    for (size_t i = 0; i < candidates.size(); ++i) {
      const auto logits = candidates[i].forward(window);
      totals[i].log_loss += log_loss(logits, window);
      totals[i].hashes.push_back(hash_bytes(logits));
      if (i == 0) {
        reference = logits;
      } else {
        totals[i].squared_error +=
            length * at::mse_loss(logits, reference).item<double>();
      }
    }
  });

  const double predictions = tokens - static_cast<double>(windows.size());
  auto scores = nlohmann::json::array();
  for (size_t i = 0; i < candidates.size(); ++i) {
    scores.push_back(
        {{"label", candidates[i].label},
         {"perplexity", std::exp(totals[i].log_loss / predictions)},
         {"logit_error", std::sqrt(totals[i].squared_error / tokens)},
         {"logit_hashes", totals[i].hashes}});
  }
  return scores;
}

std::vector<std::vector<double>> time_forward(
    const std::vector<Candidate>& candidates,
    const at::Tensor& window,
    int rounds) {
  using Clock = std::chrono::steady_clock;
  std::vector<std::vector<double>> seconds(candidates.size());
  for (int round = 0; round < rounds; ++round) {
    report_progress("timing, round", round + 1, rounds);
    for (size_t turn = 0; turn < candidates.size(); ++turn) {
      // Take turns at going first.
      const size_t i = (turn + round) % candidates.size();
      const auto start = Clock::now();
      candidates[i].forward(window);
      const std::chrono::duration<double> elapsed = Clock::now() - start;
      seconds[i].push_back(elapsed.count());
    }
  }
  return seconds;
}

} // namespace examples
