#include "cost.h"

#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

namespace llama {
namespace {

/// Loading and calibrating need more memory than decoding, and would hide it.
/// False where the kernel cannot do this.
bool reset_peak_memory() {
  malloc_trim(0);
  return static_cast<bool>(
      std::ofstream("/proc/self/clear_refs") << "5\n"
                                             << std::flush);
}

int64_t peak_memory() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

} // namespace

nlohmann::json measure_cost(
    const Decoder& decoder, const Config& config, const examples::Job& job) {
  using Clock = std::chrono::steady_clock;
  constexpr int64_t kSteps = 21, kChunk = 256;
  std::cerr << "timing " << decoder.label << '\n';
  const bool knows_peak = reset_peak_memory();

  const int64_t filled = std::max<int64_t>(job.cache_tokens - kSteps, 0);
  for (int64_t position = 0; position < filled; position += kChunk) {
    const int64_t count = std::min(kChunk, filled - position);
    const auto kv =
        at::randn({2, 1, config.num_key_value_heads, count, config.head_dim});
    decoder.fill(position, kv[0], kv[1]);
  }

  std::vector<double> seconds;
  const auto token = at::zeros({1, 1}, at::kLong);
  for (int64_t position = filled; position < job.cache_tokens; ++position) {
    const auto start = Clock::now();
    decoder.forward(token, position);
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    seconds.push_back(elapsed.count());
  }
  return {
      {"cache_bytes", decoder.cache_bytes()},
      {"seconds", seconds},
      {"peak_bytes", knows_peak ? peak_memory() : 0}};
}

} // namespace llama
