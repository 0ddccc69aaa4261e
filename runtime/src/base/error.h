// Errors and warnings go through c10, as LibTorch's own do. This header keeps
// c10 out of the parsers.
#pragma once

#include "base/format.h"

#include <string>
#include <utility>

namespace attnquant::detail {

/// Throws a c10::Error without a backtrace.
[[noreturn]] void throw_error(std::string message);
void warn(const std::string& message);

/// A line on stderr. It works before `main` and at exit too.
void tell(const std::string& message);
/// Tells the cause, and ends the process with a failure. Other threads may be
/// running, so no destructor does.
[[noreturn]] void stop_program(const std::string& cause);

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(formatted(format, std::forward<Args>(args)...));
}

/// Rethrows the current exception with "<place>: " in front of its message.
[[noreturn]] void rethrow_at(
    const std::string& place, std::string_view suffix = {});

/// Runs `action`, and names `place` in any error that it throws.
template <typename Action>
decltype(auto) at_place(const std::string& place, Action&& action) {
  try {
    return action();
  } catch (...) {
    rethrow_at(place);
  }
}

} // namespace attnquant::detail
