// How a recipe or a state file reaches the scopes that appear after it.
#pragma once

#include "model/collection.h"
#include "workflow/state_file.h"

namespace attnquant::detail {

/// A scope takes its entries of the file, or else what the recipe gives its
/// names, or else the settings that its quantizers have outside any scope.
struct ScopeSource {
  std::shared_ptr<const Recipe> recipe = {};
  /// Otherwise, a call in a new scope that needs statistics fails.
  bool is_calibrating = false;
  std::shared_ptr<const States> saved = {};
  std::filesystem::path file = {};
};

/// Sets the `plan` of each state that is outside any scope and has none.
/// `states` follows the order of `members`.
void plan_scopes(
    const std::vector<Member>& members,
    std::vector<State>& states,
    const ScopeSource& source);

} // namespace attnquant::detail
