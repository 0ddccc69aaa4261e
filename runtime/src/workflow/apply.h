// The steps that `quantize` and `load_state` share with the environment
// variables. `members` holds whole sites.
#pragma once

#include "model/collection.h"
#include "workflow/state_file.h"

#include <filesystem>
#include <vector>

namespace attnquant::detail {

std::vector<Target> targets_of(const std::vector<Member>& members);

/// Checks that the settings fit together. The states are ready to calibrate.
std::vector<State> plan_states(
    const std::vector<Member>& members, const std::vector<Setting>& settings);

struct Drift {
  /// Not in the file, so they are off.
  std::vector<std::string> gained;
  /// The file has their rotation's partner, and the model does not.
  std::vector<std::string> rotated_back;
};

/// Gives each member its entry of the file.
Drift install_saved(
    const std::vector<Member>& members,
    const States& saved,
    const std::filesystem::path& path);

void warn_of_gained(
    const std::vector<std::string>& names, const std::filesystem::path& path);

} // namespace attnquant::detail
