// From a recipe's rules to one Setting for each quantizer.
#pragma once

#include <attnquant/recipe.h>

#include <optional>
#include <string>
#include <vector>

namespace attnquant::detail {

/// What rules can ask about a quantizer.
struct Target {
  std::string name;
  std::optional<Op> op;
  /// The class that declares it, and the dynamic class of its parent.
  std::vector<std::string> classes;
  /// Whether its site's keys or values are known to be cached.
  bool is_cached = false;
};

std::vector<Setting> settings_for(
    const Recipe& recipe, const std::vector<Target>& targets);

/// The same, for a whole model. Warns of a rule that enables and matches
/// nothing. Fails if nothing ends up enabled.
std::vector<Setting> resolve(
    const Recipe& recipe, const std::vector<Target>& targets);

/// Whether a rule that enables matches none of `targets`, but could under the
/// prefix of a Scope.
bool awaits_scopes(const Recipe& recipe, const std::vector<Target>& targets);

bool matches_wildcard(const std::string& pattern, const std::string& name);

} // namespace attnquant::detail
