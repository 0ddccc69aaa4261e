#pragma once

#include <c10/util/Exception.h>

#include <filesystem>
#include <stdexcept>
#include <string>

namespace examples {

/// The message of `error`, without the stack trace that LibTorch appends.
inline std::string message_of(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  return torch_error ? torch_error->what_without_backtrace() : error.what();
}

/// Returns `read()`, and puts `path` in front of any error that it throws.
template <typename Read>
auto naming_file(const std::filesystem::path& path, Read read) {
  try {
    return read();
  } catch (const std::exception& error) {
    throw std::runtime_error(path.string() + ": " + message_of(error));
  }
}

} // namespace examples
