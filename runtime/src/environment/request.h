// What ATTNQUANT_RECIPE, ATTNQUANT_CALIBRATE and ATTNQUANT_STATE ask for.
#pragma once

#include <attnquant/recipe.h>

#include <filesystem>
#include <optional>
#include <string>

namespace attnquant::detail {

struct Request {
  /// Empty if none of the three is set. Fails for a wrong value.
  static std::optional<Request> read();

  /// The variables that count, as the user set them.
  std::string text;
  /// Empty if a state file is applied.
  std::optional<Recipe> recipe;
  /// With a recipe, the state file to write, if any. Else the one to read. It
  /// is absolute, since the program may change its folder.
  std::filesystem::path file;

  bool calibrates() const {
    return recipe && !file.empty();
  }
};

} // namespace attnquant::detail
