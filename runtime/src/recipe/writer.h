#pragma once

#include <attnquant/recipe.h>

#include <string>
#include <utility>
#include <vector>

namespace attnquant::detail {

/// A short recipe that gives the quantizers of these names these settings.
Recipe recipe_of(const std::vector<std::pair<std::string, Setting>>& settings);

} // namespace attnquant::detail
