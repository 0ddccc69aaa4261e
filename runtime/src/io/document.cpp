#include "io/document.h"

#include "base/error.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>
#include <optional>

namespace attnquant::detail {
namespace {

constexpr size_t kMaxQuotedLength = 60;

std::string excerpt(std::string_view text) {
  return formatted(
      "'{}{}'",
      text.substr(0, kMaxQuotedLength),
      text.size() > kMaxQuotedLength ? "..." : "");
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  return result;
}

template <typename T>
std::optional<T> to_number(std::string_view text) {
  if (text.starts_with('+')) {
    text.remove_prefix(1);
  }
  T value{};
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    return std::nullopt;
  }
  return value;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replace = diagonal + (c != b[j - 1]);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

} // namespace

std::string suggest(
    std::string_view word, std::span<const std::string_view> words) {
  const std::string lower = lowercase(word.substr(0, kMaxQuotedLength));
  const auto distance = [&](std::string_view candidate) {
    return edit_distance(lower, candidate);
  };
  const auto nearest = std::ranges::min_element(words, {}, distance);
  if (distance(*nearest) <= std::max<size_t>(1, (word.size() + 1) / 3)) {
    return formatted("did you mean '{}'?", *nearest);
  }
  return formatted("use one of: {}", fmt::join(words, ", "));
}

std::string Node::place() const {
  return line > 0 ? formatted("{}:{}", *source, line) : *source;
}

void Node::reject(std::string_view message) const {
  fail("{}: {}", place(), message);
}

void Node::reject_value(std::string_view expected) const {
  const std::string found[] = {"empty", excerpt(scalar), "a list", "a map"};
  reject(formatted(
      "{} must be {}, but is {}",
      key.empty() ? "this" : excerpt(key),
      expected,
      found[static_cast<int>(kind)]));
}

const std::vector<Node>& Node::items() const {
  if (kind != Kind::kList) {
    reject_value("a list");
  }
  return children;
}

const std::vector<Node>& Node::entries() const {
  if (kind != Kind::kMap) {
    reject_value("a map of 'key: value'");
  }
  return children;
}

const Node* Node::find(std::string_view name) const {
  const auto found = std::ranges::find(entries(), name, &Node::key);
  return found == children.end() ? nullptr : &*found;
}

const Node* Node::given(std::string_view name) const {
  const Node* found = find(name);
  return found && !found->is_null() ? found : nullptr;
}

const Node& Node::at(std::string_view name) const {
  const Node* found = find(name);
  if (!found) {
    reject(formatted("the key '{}' is missing", name));
  }
  return *found;
}

void Node::allow_keys(std::initializer_list<std::string_view> keys) const {
  for (const Node& entry : entries()) {
    if (std::ranges::find(keys, entry.key) == keys.end()) {
      entry.reject(formatted(
          "unknown key {}; {}",
          excerpt(entry.key),
          suggest(entry.key, {keys.begin(), keys.size()})));
    }
  }
}

const std::string& Node::text() const {
  if (kind != Kind::kScalar) {
    reject_value("text");
  }
  return scalar;
}

bool Node::boolean() const {
  const std::string word = lowercase(scalar);
  if (word == "true" || word == "yes" || word == "on") {
    return true;
  }
  if (word != "false" && word != "no" && word != "off") {
    reject_value("true or false");
  }
  return false;
}

int64_t Node::integer() const {
  const auto value = to_number<int64_t>(scalar);
  if (!value) {
    reject_value("an integer");
  }
  return *value;
}

int64_t Node::key_as_integer() const {
  const auto value = to_number<int64_t>(key);
  if (!value) {
    reject(formatted("the key {} must be an axis, such as -1", excerpt(key)));
  }
  return *value;
}

double Node::number() const {
  const auto value = to_number<double>(scalar);
  if (!value || !std::isfinite(*value)) {
    reject_value("a number");
  }
  return *value;
}

size_t Node::choice(std::span<const std::string_view> words) const {
  const auto found = std::ranges::find(words, lowercase(text()));
  if (found == words.end()) {
    reject(formatted(
        "unknown value {} for '{}'; {}",
        excerpt(scalar),
        key,
        suggest(scalar, words)));
  }
  return found - words.begin();
}

} // namespace attnquant::detail
