// A value to be written as JSON. It stands in for nlohmann_json's own, whose
// header is slow to compile.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace attnquant::detail {

struct Json {
  using List = std::vector<Json>;
  /// Written in this order.
  using Map = std::vector<std::pair<std::string, Json>>;

  /// Null.
  Json() = default;
  Json(bool flag) : value(flag) {}
  Json(std::integral auto number) : value(static_cast<int64_t>(number)) {}
  Json(double number) : value(number) {}
  Json(const char* text) : value(std::string(text)) {}
  Json(std::string_view text) : value(std::string(text)) {}
  Json(std::string text) : value(std::move(text)) {}
  Json(Map entries) : value(std::move(entries)) {}
  template <typename T>
  Json(const std::vector<T>& items) : value(List(items.begin(), items.end())) {}
  template <typename T>
  Json(const std::optional<T>& maybe) : Json(maybe ? Json(*maybe) : Json()) {}

  /// On one line, unless there is an `indent`. NaN and infinity become null,
  /// and bytes that are no UTF-8 become U+FFFD.
  std::string dump(std::optional<int> indent = {}) const;

  std::variant<std::nullptr_t, bool, int64_t, double, std::string, List, Map>
      value;
};

} // namespace attnquant::detail
