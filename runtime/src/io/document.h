// YAML and JSON as one tree that remembers its lines.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace attnquant::detail {

inline constexpr size_t kMaxDocumentDepth = 16;
inline constexpr size_t kMaxDocumentText = size_t{32} << 20;

/// Each accessor fails, with the place, for a node of another kind.
struct Node {
  enum class Kind { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  std::string scalar;
  /// The items of a list, or the values of a map, in the order written.
  std::vector<Node> children;
  /// Set in the values of a map.
  std::string key;
  /// The file, and for a value of a map the line of its key.
  std::shared_ptr<const std::string> source;
  int64_t line = 0;

  /// "<source>:<line>", or the source alone if lines mean nothing there.
  std::string place() const;
  [[noreturn]] void reject(std::string_view message) const;
  /// Says that this node should have been `expected`.
  [[noreturn]] void reject_value(std::string_view expected) const;

  bool is_null() const {
    return kind == Kind::kNull;
  }
  const std::vector<Node>& items() const;
  const std::vector<Node>& entries() const;
  /// Null if the key is absent.
  const Node* find(std::string_view name) const;
  /// Null also if its value is null.
  const Node* given(std::string_view name) const;
  const Node& at(std::string_view name) const;
  /// Fails for any other key, and suggests the nearest of these.
  void allow_keys(std::initializer_list<std::string_view> keys) const;

  const std::string& text() const;
  bool boolean() const;
  int64_t integer() const;
  int64_t key_as_integer() const;
  double number() const;
  /// The index of this word in `words`, whatever its case.
  size_t choice(std::span<const std::string_view> words) const;

  /// Sets `field` with one of those accessors, if the key is given.
  template <typename Field, typename Value>
  void read(
      std::string_view name,
      Field& field,
      Value (Node::*accessor)() const) const {
    if (const Node* node = given(name)) {
      field = (node->*accessor)();
    }
  }
};

/// Both fail for a duplicate key, for nesting past kMaxDocumentDepth and for
/// more than `max_nodes` values, counting each use of a YAML alias. YAML may
/// have a second document.
std::vector<Node> parse_yaml_or_json(
    std::string_view text, const std::string& source, size_t max_nodes);
/// For JSON that programs wrote: its nodes have no lines.
Node parse_json(
    std::string_view text, const std::string& source, size_t max_nodes);

/// "did you mean ...?" if one of `words` is near `word`, else all of them.
std::string suggest(
    std::string_view word, std::span<const std::string_view> words);

} // namespace attnquant::detail
