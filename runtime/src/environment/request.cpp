#include "environment/request.h"

#include "base/error.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

namespace attnquant::detail {
namespace {

struct Variable {
  explicit Variable(const char* name) : name(name) {
    if (const char* given = std::getenv(name)) {
      value = given;
    }
  }
  explicit operator bool() const {
    return !value.empty();
  }
  std::string text() const {
    return name + "=" + value;
  }

  std::string name;
  std::string value;
};

Recipe recipe_named(const std::string& value) {
  std::error_code absent;
  const bool is_file = std::ranges::count(Recipe::preset_names(), value) == 0 &&
                       (value.find_first_of("./") != std::string::npos ||
                        std::filesystem::exists(value, absent));
  return is_file ? Recipe::load(value) : Recipe::preset(value);
}

/// Now, and not only after the whole run.
void require_writable(const std::filesystem::path& file) {
  std::error_code absent;
  if (const auto old = std::filesystem::status(file, absent);
      exists(old) && !is_regular_file(old)) {
    fail("it is not a regular file");
  }
  if (const auto folder = file.parent_path() / "";
      access(folder.c_str(), W_OK | X_OK) != 0) {
    fail(
        "cannot write in {}: {}",
        folder.string(),
        std::generic_category().message(errno));
  }
}

} // namespace

std::optional<Request> Request::read() {
  const Variable recipe("ATTNQUANT_RECIPE");
  const Variable calibrate("ATTNQUANT_CALIBRATE");
  const Variable state("ATTNQUANT_STATE");
  if (calibrate && state) {
    fail(
        "ATTNQUANT_CALIBRATE writes a state file and ATTNQUANT_STATE applies "
        "one. Set one of the two for each run");
  }
  if (calibrate && !recipe) {
    fail(
        "ATTNQUANT_CALIBRATE needs a recipe to calibrate. Set ATTNQUANT_RECIPE "
        "too, for example to int8_kv");
  }
  if (state) {
    return Request{
        state.text() + (recipe ? " (not " + recipe.text() + ")" : ""),
        std::nullopt,
        std::filesystem::absolute(state.value)};
  }
  if (!recipe) {
    return std::nullopt;
  }
  Request request{
      recipe.text(),
      at_place(recipe.text(), [&] { return recipe_named(recipe.value); }),
      {}};
  if (calibrate) {
    request.text += " " + calibrate.text();
    request.file = std::filesystem::absolute(calibrate.value);
    at_place(calibrate.text(), [&] { require_writable(request.file); });
  }
  return request;
}

} // namespace attnquant::detail
