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
/// Of settings that work, but hardly as they were meant.
void warn_of_doubts(
    const std::vector<Member>& members, const std::vector<State>& states);

/// Whether the calls of a quantizer should be watched for a wide Spread.
bool may_spread(const Member& member, const State& state);

/// The same checks as in `plan_states`, for a file's.
void check_saved(
    const std::vector<Member>& members,
    std::vector<State>& states,
    const std::filesystem::path& path);

struct Drift {
  /// Not in the file, so they are off.
  std::vector<std::string> gained;
  /// The file has their rotation's partner, and the model does not.
  std::vector<std::string> rotated_back;
};

/// Gives each member its entry of the file, and each scope its entries when it
/// is next used.
Drift install_saved(
    const std::vector<Member>& members,
    const std::shared_ptr<const States>& saved,
    const std::filesystem::path& path);

void warn_of_gained(
    const std::vector<std::string>& names, const std::filesystem::path& path);

} // namespace attnquant::detail
