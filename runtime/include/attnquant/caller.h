#pragma once

#include <cstdint>
#include <utility>

namespace attnquant {

/// A line of the user's source, for messages. It stands in for
/// std::source_location, which C++17 lacks, and converts from one.
class Caller {
 public:
  constexpr Caller() = default;
  constexpr Caller(const char* file_name, uint32_t line)
      : file_name_(file_name), line_(line) {}
  template <
      typename Location,
      typename = decltype(std::declval<Location>().file_name())>
  /* implicit */ constexpr Caller(const Location& location)
      : file_name_(location.file_name()), line_(location.line()) {}

  /// As a default argument, the place of the call.
  static constexpr Caller current(
      const char* file_name = __builtin_FILE(),
      uint32_t line = __builtin_LINE()) {
    return {file_name, line};
  }

  constexpr const char* file_name() const {
    return file_name_;
  }
  constexpr uint32_t line() const {
    return line_;
  }

 private:
  const char* file_name_ = "";
  uint32_t line_ = 0;
};

} // namespace attnquant
