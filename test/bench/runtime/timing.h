#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

namespace bench {

using Action = std::function<void()>;

/// For one of `calls` calls.
inline double seconds(const Action& action, int64_t calls) {
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < calls; ++i) {
    action();
  }
  const std::chrono::duration<double> spent =
      std::chrono::steady_clock::now() - start;
  return spent.count() / static_cast<double>(calls);
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// The two take turns, so that a busy moment slows both. An untimed call first
/// fills the caches as the timed ones will find them.
inline double median_ratio(
    const Action& action, const Action& baseline, int64_t calls, int rounds) {
  std::vector<double> ratios(rounds);
  for (double& ratio : ratios) {
    baseline();
    const double base = seconds(baseline, calls);
    action();
    ratio = seconds(action, calls) / base;
  }
  return median(ratios);
}

} // namespace bench
