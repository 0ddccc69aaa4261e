#pragma once

#include <fmt/format.h>

#include <string>

namespace attnquant::detail {

std::string format_arguments(fmt::string_view format, fmt::format_args args);

/// fmt::format, without compiling all of the header-only fmt in each file.
template <typename... Args>
std::string formatted(fmt::format_string<Args...> format, Args&&... args) {
  return format_arguments(format, fmt::make_format_args(args...));
}

} // namespace attnquant::detail
