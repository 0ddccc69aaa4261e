// The one file that compiles nlohmann_json. A Node is built from its events or
// yaml-cpp's, so that limits apply before anything large is built.
#include "base/error.h"
#include "io/document.h"
#include "io/json.h"
#include "io/yaml_library.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <sstream>
#include <utility>

namespace attnquant::detail {
namespace {

using Kind = Node::Kind;
using LibraryJson = nlohmann::ordered_json;

class TreeBuilder {
 public:
  TreeBuilder(const std::string& source, size_t max_nodes)
      : source_(std::make_shared<std::string>(source)),
        max_nodes_(max_nodes),
        root_(make(Kind::kNull, 0)) {}

  Node make(Kind kind, int64_t line, std::string scalar = {}) const {
    return {kind, std::move(scalar), {}, {}, source_, line};
  }

  /// Adds a node that is complete.
  void add(Node node) {
    count(node, open_.size());
    place(std::move(node));
  }

  void open(Kind kind, int64_t line) {
    Node node = make(kind, line);
    count(node, open_.size());
    open_.push_back({std::move(node), {}, {}});
  }

  /// Returns the node, valid until the next call.
  const Node& close() {
    Node node = std::move(open_.back().node);
    open_.pop_back();
    return place(std::move(node));
  }

  void count(const Node& node, size_t depth) {
    if (depth > kMaxDocumentDepth) {
      node.reject(formatted("nested deeper than {}", kMaxDocumentDepth));
    }
    bytes_ += node.scalar.size() + node.key.size();
    if (++nodes_ > max_nodes_ || bytes_ > kMaxDocumentText) {
      node.reject(formatted(
          "past the limit of {} values or {} MiB of text",
          max_nodes_,
          kMaxDocumentText >> 20));
    }
    for (const Node& child : node.children) {
      count(child, depth + 1);
    }
  }

  Node take_root() {
    return std::exchange(root_, make(Kind::kNull, 0));
  }

 private:
  struct Open {
    Node node;
    std::optional<Node> key;
    std::set<std::string> keys;
  };

  const Node& place(Node node) {
    if (open_.empty()) {
      return root_ = std::move(node);
    }
    Open& parent = open_.back();
    if (parent.node.kind == Kind::kMap && !parent.key) {
      if (node.kind != Kind::kScalar) {
        node.reject("a key must be text; put a pattern in quotes");
      }
      if (!parent.keys.insert(node.scalar).second) {
        node.reject(formatted("the key '{}' appears twice", node.scalar));
      }
      return parent.key.emplace(std::move(node));
    }
    node.key.clear();
    if (parent.key) {
      node.key = std::move(parent.key->scalar);
      node.line = parent.key->line;
      parent.key.reset();
    }
    return parent.node.children.emplace_back(std::move(node));
  }

  std::shared_ptr<const std::string> source_;
  size_t max_nodes_;
  size_t nodes_ = 0;
  size_t bytes_ = 0;
  std::vector<Open> open_;
  Node root_;
};

class JsonReader : public nlohmann::json_sax<LibraryJson> {
 public:
  JsonReader(std::string_view text, TreeBuilder& tree, bool with_lines)
      : text_(text),
        stream_(std::string(text)),
        tree_(tree),
        line_(with_lines ? 1 : 0) {}

  /// Returns the syntax error, if there is one.
  std::optional<std::string> read() {
    LibraryJson::sax_parse(
        stream_,
        this,
        LibraryJson::input_format_t::json,
        /*strict=*/true,
        /*ignore_comments=*/line_ > 0);
    return error_;
  }

  bool null() override {
    tree_.add(tree_.make(Kind::kNull, line()));
    return true;
  }
  bool boolean(bool value) override {
    return scalar(value ? "true" : "false");
  }
  bool number_integer(number_integer_t value) override {
    return scalar(std::to_string(value));
  }
  bool number_unsigned(number_unsigned_t value) override {
    return scalar(std::to_string(value));
  }
  bool number_float(number_float_t value, const string_t&) override {
    return scalar(formatted("{}", value));
  }
  bool string(string_t& value) override {
    return scalar(value);
  }
  bool key(string_t& value) override {
    return scalar(value);
  }
  bool binary(binary_t&) override {
    return false;
  }
  bool start_object(size_t) override {
    tree_.open(Kind::kMap, line());
    return true;
  }
  bool start_array(size_t) override {
    tree_.open(Kind::kList, line());
    return true;
  }
  bool end_object() override {
    tree_.close();
    return true;
  }
  bool end_array() override {
    return end_object();
  }
  bool parse_error(
      size_t position,
      const std::string&,
      const LibraryJson::exception&) override {
    error_ = formatted("invalid JSON at byte {}", position);
    return false;
  }

 private:
  bool scalar(std::string text) {
    tree_.add(tree_.make(Kind::kScalar, line(), std::move(text)));
    return true;
  }

  int64_t line() {
    if (line_ > 0) {
      // The last byte read may lie after the token.
      const std::streamoff end =
          stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
      for (; counted_ + 1 < end; ++counted_) {
        line_ += text_[counted_] == '\n';
      }
    }
    return line_;
  }

  std::string_view text_;
  std::istringstream stream_;
  TreeBuilder& tree_;
  int64_t line_;
  std::streamoff counted_ = 0;
  std::optional<std::string> error_;
};

class YamlReader : public yaml::Listener {
 public:
  explicit YamlReader(TreeBuilder& tree) : tree_(tree) {}

  void take(const yaml::Event& event) override {
    using yaml::Event;
    const auto& [kind, line, anchor, text] = event;
    const auto reject = [&](std::string_view message) {
      tree_.make(Kind::kNull, event.line).reject(message);
    };
    switch (kind) {
      case Event::kDocument:
        if (!documents_.empty()) {
          reject("unexpected text after the end of the document");
        }
        if (std::exchange(started_, true)) {
          documents_.push_back(tree_.take_root());
        }
        return;
      case Event::kNull:
        return add(tree_.make(Kind::kNull, line), anchor);
      case Event::kScalar:
        return add(tree_.make(Kind::kScalar, line, std::string(text)), anchor);
      case Event::kAlias:
        if (!anchored_.contains(anchor)) {
          reject("an alias inside itself");
        }
        return tree_.add(anchored_.at(anchor));
      case Event::kList:
      case Event::kMap:
        tree_.open(kind == Event::kList ? Kind::kList : Kind::kMap, line);
        return open_anchors_.push_back(anchor);
      case Event::kEnd:
        remember(tree_.close(), open_anchors_.back());
        return open_anchors_.pop_back();
      case Event::kError:
        return reject(text);
    }
  }

  std::vector<Node> take_documents() {
    documents_.push_back(tree_.take_root());
    return std::move(documents_);
  }

 private:
  void add(Node node, size_t anchor) {
    remember(node, anchor);
    tree_.add(std::move(node));
  }

  void remember(const Node& node, size_t anchor) {
    if (anchor != 0) {
      tree_.count(node, 0);
      anchored_.emplace(anchor, node);
    }
  }

  TreeBuilder& tree_;
  bool started_ = false;
  std::vector<Node> documents_;
  std::vector<size_t> open_anchors_;
  std::map<size_t, Node> anchored_;
};

/// Replaces each "<<: *map" by those keys of the map that are not there yet.
void apply_merge_keys(Node& node) {
  for (Node& child : node.children) {
    apply_merge_keys(child);
  }
  const auto merge = std::ranges::find(node.children, "<<", &Node::key);
  if (merge == node.children.end()) {
    return;
  }
  const std::vector<Node> maps =
      merge->kind == Kind::kList ? merge->children : std::vector{*merge};
  std::set<std::string> keys;
  for (const Node& child : node.children) {
    keys.insert(child.key);
  }
  std::vector<Node> inherited;
  for (const Node& map : maps) {
    for (const Node& entry : map.entries()) {
      if (keys.insert(entry.key).second) {
        inherited.push_back(entry);
      }
    }
  }
  node.children.insert(
      node.children.erase(merge), inherited.begin(), inherited.end());
}

struct ToLibrary {
  LibraryJson operator()(const Json::Map& map) const {
    LibraryJson::object_t entries;
    entries.reserve(map.size());
    for (const auto& [key, entry] : map) {
      // Its operator[] would search all earlier keys.
      entries.emplace_back(key, std::visit(*this, entry.value));
    }
    return entries;
  }
  LibraryJson operator()(const Json::List& list) const {
    LibraryJson::array_t items;
    for (const Json& item : list) {
      items.push_back(std::visit(*this, item.value));
    }
    return items;
  }
  LibraryJson operator()(const auto& scalar) const {
    return scalar;
  }
};

} // namespace

Node parse_json(
    std::string_view text, const std::string& source, size_t max_nodes) {
  TreeBuilder tree(source, max_nodes);
  if (const auto error = JsonReader(text, tree, false).read()) {
    fail("{}: {}", source, *error);
  }
  return tree.take_root();
}

std::vector<Node> parse_yaml_or_json(
    std::string_view text, const std::string& source, size_t max_nodes) {
  // yaml-cpp reads most JSON, but not surrogate pairs.
  if (TreeBuilder tree(source, max_nodes);
      !JsonReader(text, tree, true).read()) {
    return {tree.take_root()};
  }
  TreeBuilder tree(source, max_nodes);
  YamlReader reader(tree);
  yaml::read(text, reader);
  std::vector<Node> documents = reader.take_documents();
  std::ranges::for_each(documents, apply_merge_keys);
  return documents;
}

std::string Json::dump(std::optional<int> indent) const {
  const LibraryJson json = std::visit(ToLibrary(), value);
  return json.dump(
      indent.value_or(-1),
      ' ',
      /*ensure_ascii=*/false,
      LibraryJson::error_handler_t::replace);
}

} // namespace attnquant::detail
