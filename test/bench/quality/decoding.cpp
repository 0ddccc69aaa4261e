#include "quality/decoding.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <bitset>
#include <iostream>

#include "common/scoring.h"

namespace quality {
namespace {

constexpr int64_t kRank = 4, kBatchAxis = 0, kTokenAxis = 2;
constexpr int64_t kStepsPerReport = 128;
/// Keeps the mask of a long prompt small.
constexpr int64_t kPromptPiece = 512;

using Axes = std::bitset<kRank>;

Axes to_axes(const std::vector<int64_t>& list) {
  Axes axes;
  for (const int64_t axis : list) {
    axes.set((axis % kRank + kRank) % kRank);
  }
  return axes;
}

/// The axes along which values share a scale that is taken from the input.
Axes dynamic_scale_axes(const attnquant::Config& cfg) {
  if (!cfg.blocks) {
    return cfg.dynamic ? ~to_axes(cfg.axis) : Axes();
  }
  if (cfg.dynamic &&
      cfg.blocks->scale_format == attnquant::ScaleFormat::kE4M3) {
    // These block scales are multiples of one for the whole tensor.
    return ~Axes();
  }
  Axes axes;
  if (cfg.dynamic || cfg.blocks->dynamic) {
    for (const auto& [axis, size] : cfg.blocks->sizes) {
      axes |= to_axes({axis});
    }
  }
  return axes;
}

at::Tensor decode(
    const Subject& subject,
    const at::Tensor& windows,
    int64_t prompt,
    int64_t step) {
  const int64_t length = windows.size(1);
  const auto decoder = subject.start(windows.size(0), length);
  std::vector<at::Tensor> steps;
  for (int64_t position = 0, end = 0; position < length; position = end) {
    if (position % kStepsPerReport == 0) {
      std::cerr << "decoding, token " << position + 1 << " of " << length
                << '\n';
    }
    end = position < prompt ? std::min(position + kPromptPiece, prompt)
                            : position + step;
    const auto hidden = decoder(windows.slice(1, position, end));
    if (position >= prompt) {
      steps.push_back(hidden);
    }
  }
  return at::cat(steps, 1);
}

} // namespace

Schedule schedule_for(const attnquant::Setting& setting) {
  if (!setting.enable) {
    return Schedule::kOnePass;
  }
  const attnquant::Config& cfg = setting.cfg;
  Axes shared = dynamic_scale_axes(cfg);
  if (cfg.bias && cfg.bias->dynamic) {
    shared |= to_axes(cfg.bias->axes);
  }
  if (shared[kBatchAxis]) {
    return Schedule::kTokenByTokenAlone;
  }
  const bool has_exact_tokens = cfg.keep_first > 0 || cfg.keep_last > 0;
  return shared[kTokenAxis] || has_exact_tokens ? Schedule::kTokenByToken
                                                : Schedule::kOnePass;
}

at::Tensor hidden_states(
    const Subject& subject,
    const std::vector<at::Tensor>& windows,
    Schedule schedule,
    int64_t prompt) {
  if (schedule == Schedule::kTokenByToken) {
    return decode(subject, at::cat(windows), prompt, 1);
  }
  std::vector<at::Tensor> states;
  examples::for_each_window("scoring", windows, [&](const at::Tensor& window) {
    const int64_t step = schedule == Schedule::kOnePass ? window.size(1) : 1;
    states.push_back(decode(subject, window, prompt, step));
  });
  return at::cat(states);
}

} // namespace quality
