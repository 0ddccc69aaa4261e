// The state file: a safetensors file whose metadata holds each quantizer's
// setting. docs/runtime-files.md describes it.
#pragma once

#include "io/safetensors.h"
#include "model/quantizer.h"

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace attnquant::detail {

using States = std::map<std::string, State>;

/// All that the file holds of a State, with no tensor.
struct StoredState {
  Setting setting;
  bool is_fixed = false;
  std::vector<int64_t> range_shape;
  /// By the name of their StatisticKey.
  std::map<std::string, Array> tables;
  std::string scope;
};

StoredState stored(const State& state);

States read_state_file(const std::filesystem::path& path);
void write_state_file(const States& states, const std::filesystem::path& path);
/// Does not use ATen.
void write_state_file(
    const std::map<std::string, StoredState>& states,
    const std::filesystem::path& path);

template <typename Value>
std::vector<std::string> names_of(const std::map<std::string, Value>& map) {
  std::vector<std::string> names;
  names.reserve(map.size());
  for (const auto& entry : map) {
    names.push_back(entry.first);
  }
  return names;
}

/// Fails with `message` and both lists, if a name is in only one of the two.
void require_same_names(
    std::vector<std::string> expected,
    std::vector<std::string> found,
    const std::string& message);

/// A table of one entry becomes a scalar.
Array to_array(const at::Tensor& table);

/// The state of a quantizer that is not in the middle of a calibration.
State settled_state(const Quantizer& quantizer);

} // namespace attnquant::detail
