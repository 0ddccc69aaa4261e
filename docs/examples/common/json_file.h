#pragma once

#include <c10/util/Exception.h>
#include <nlohmann/json.hpp>

#include <filesystem>
#include <fstream>

#include "common/errors.h"

namespace examples {

/// Returns `parse` of the file's JSON. Any error names the file.
template <typename Parse>
auto read_json(const std::filesystem::path& path, Parse parse) {
  return naming_file(path, [&] {
    std::ifstream file(path);
    TORCH_CHECK(file, "cannot be opened");
    return parse(nlohmann::json::parse(file));
  });
}

inline void write_json(
    const std::filesystem::path& path, const nlohmann::json& json) {
  std::ofstream file(path);
  file << json.dump(2) << std::endl;
  TORCH_CHECK(file, path.string(), ": cannot be written");
}

} // namespace examples
