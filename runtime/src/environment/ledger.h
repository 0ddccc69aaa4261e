// What a calibration of the whole run has found so far. At exit the models are
// gone and ATen may be too, so it is kept ready to be written without them.
#pragma once

#include "quant/histogram.h"
#include "workflow/state_file.h"

#include <chrono>
#include <mutex>

namespace attnquant::detail {

class Ledger {
 public:
  /// A quantizer that needs data counts as off until it has observed.
  void enter(const Quantizer& quantizer, const State& state);
  /// Also shows progress.
  void update(const State& state);
  void remove(const std::string& name);

  /// Writes the file if any quantizer is on, and says what became of it. It
  /// does not use ATen.
  std::string write(const std::filesystem::path& path) const;

 private:
  struct Entry {
    StoredState stored;
    std::string scope;
    /// Its class and its member.
    std::string declaration;
    std::optional<Spread::Extremes> wide_spread = {};
    /// Choosing a range from it is slow, so that is left for the end.
    std::optional<Histogram> histogram = {};
    int64_t calls = 0;
    bool lacks_queries = false;
    std::optional<std::string> overflow = {};
  };
  using Clock = std::chrono::steady_clock;

  void unite(const std::string& label);
  void show_progress(int64_t calls);
  /// Those that `quantize` would give, each on a new line.
  std::string warnings() const;

  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  /// Of those that share a scale, each with its own range alone. By label and
  /// name.
  std::map<std::string, States> tied_;
  std::optional<Clock::time_point> start_;
  Clock::time_point last_shown_;
};

} // namespace attnquant::detail
