// ModelOpt's way to compose a recipe from files: `imports` and `$import`.
#pragma once

#include "io/document.h"

#include <filesystem>
#include <optional>

namespace attnquant::detail {

/// Both hold for a recipe with all that it imports.
inline constexpr size_t kMaxRecipeBytes = size_t{1} << 20;
inline constexpr size_t kMaxRecipeValues = 200'000;

/// With its imports put in place. They come from `folder` if it has them, else
/// from the recipe tree that holds `file`, and from nowhere else.
Node load_composed(
    const std::filesystem::path& file,
    const std::optional<std::filesystem::path>& folder);

/// The same for text, which has no files to import.
Node parse_composed(std::string_view text);

} // namespace attnquant::detail
