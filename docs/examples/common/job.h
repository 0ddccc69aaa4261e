#pragma once

#include <ATen/core/Tensor.h>
#include <nlohmann/json.hpp>

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

namespace examples {

/// One run, as job.py wrote it to job.json.
struct Job {
  struct Recipe {
    std::string label;
    /// Empty for the preset that `label` names.
    std::filesystem::path file;
  };

  /// For an example that generates text.
  struct Prompt {
    std::vector<int64_t> tokens;
    int64_t new_tokens = 0;
    std::set<int64_t> stop_tokens;
  };

  std::filesystem::path state_file(const std::string& label) const {
    return folder / (label + ".safetensors");
  }

  /// Holds job.json, and receives the results.
  std::filesystem::path folder;
  std::filesystem::path model;
  /// Windows of token ids, each [1, token].
  std::vector<at::Tensor> calibration;
  std::vector<at::Tensor> scoring;
  std::vector<Recipe> recipes;
  int timing_rounds = 0;
  Prompt prompt;
  /// For an example with a cache of codes: the length at which it is measured,
  /// and the budget to search a recipe for, or 0.
  int64_t cache_tokens = 0;
  double search_bits = 0;
};

/// Lists of token ids, each to a tensor [1, token].
std::vector<at::Tensor> parse_windows(const nlohmann::json& json);

/// The `main` of a program whose one argument is a job's folder. Calls `run`
/// with gradients off, and turns an exception into a message and status 2.
int run_job(int argc, char** argv, const std::function<void(const Job&)>& run);

} // namespace examples
