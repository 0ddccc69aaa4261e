#include "recipe/imports.h"

#include "base/error.h"
#include "io/file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <utility>

namespace attnquant::detail {
namespace {

namespace fs = std::filesystem;
using Kind = Node::Kind;

constexpr size_t kMaxImportDepth = 16;
constexpr std::string_view kImportKey = "$import";

/// Folders that ModelOpt has renamed, and still finds by the old name.
constexpr std::pair<std::string_view, std::string_view> kRenamedFolders[] = {
    {"", ""},
    {"huggingface/models/", "models/"},
    {"model_type/models/", "models/"},
    {"huggingface/", "model_type/"}};

/// Without links or "..". Empty if that cannot be told.
fs::path real_path(const fs::path& path) {
  std::error_code unknown;
  return fs::canonical(path, unknown);
}

/// The top of ModelOpt's tree or of a copy, else the file's own folder.
fs::path recipe_tree_of(const fs::path& file) {
  fs::path own = real_path(file).parent_path();
  for (fs::path top = own; top.has_relative_path(); top = top.parent_path()) {
    if (top.filename() == "modelopt_recipes" ||
        !real_path(top / "configs" / "numerics").empty()) {
      return top;
    }
  }
  return own;
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// A key that `map` has already keeps its position.
void merge_entries(Node& map, std::vector<Node> entries) {
  std::map<std::string, size_t> positions;
  for (const Node& entry : map.children) {
    positions.emplace(entry.key, positions.size());
  }
  for (Node& entry : entries) {
    const size_t position =
        positions.emplace(entry.key, positions.size()).first->second;
    map.children.resize(positions.size());
    map.children[position] = std::move(entry);
  }
}

class Composer {
 public:
  explicit Composer(std::vector<fs::path> trees) : trees_(std::move(trees)) {}

  Node compose(std::string_view text, const std::string& source) {
    std::vector<Node> documents =
        parse_yaml_or_json(text, source, kMaxRecipeValues);
    Node root = std::move(documents.front());
    std::optional<Node> list;
    if (documents.size() > 1 && !documents[1].is_null()) {
      Node& body = documents[1];
      if (root.kind != Kind::kMap || body.kind == Kind::kScalar) {
        body.reject("unexpected text after the end of the document");
      }
      if (body.kind == Kind::kList) {
        list = std::move(body);
      } else {
        merge_entries(root, std::move(body.children));
      }
    }
    Imports imports;
    if (root.kind == Kind::kMap) {
      if (const Node* declared = root.given("imports")) {
        for (const Node& entry : declared->entries()) {
          imports[entry.key] = &load_import(entry);
        }
      }
      std::erase_if(
          root.children, [](const Node& n) { return n.key == "imports"; });
    }
    Node result = list ? *std::move(list) : std::move(root);
    expand(result, imports);
    return result;
  }

  Node load(const fs::path& file) {
    const std::string text = read_file(file, kMaxRecipeBytes);
    if ((bytes_ += text.size()) > kMaxRecipeBytes) {
      fail(
          "{}: with this file, the recipe and its imports are past the limit "
          "of {} MiB",
          file.string(),
          kMaxRecipeBytes >> 20);
    }
    open_.push_back(real_path(file));
    Node root = compose(text, file.string());
    open_.pop_back();
    return root;
  }

 private:
  using Imports = std::map<std::string, const Node*>;

  fs::path locate(const Node& entry) const {
    const std::string& name = entry.text();
    if (trees_.empty()) {
      entry.reject("only a file can import others; use Recipe::load");
    }
    std::vector<std::string> searched;
    for (const fs::path& tree : trees_) {
      searched.push_back(tree.string());
      for (const auto& [old_name, new_name] : kRenamedFolders) {
        if (!name.starts_with(old_name)) {
          continue;
        }
        for (const std::string_view suffix : {"", ".yml", ".yaml"}) {
          const fs::path file = real_path(
              tree /
              formatted(
                  "{}{}{}", new_name, name.substr(old_name.size()), suffix));
          std::error_code absent;
          if (lies_in(file, tree) && fs::is_regular_file(file, absent)) {
            return file;
          }
        }
      }
    }
    entry.reject(formatted(
        "there is no file '{}' inside {}. Give Recipe::load the folder that "
        "the path starts from, such as ModelOpt's modelopt_recipes",
        name,
        fmt::join(searched, " or ")));
  }

  const Node& load_import(const Node& entry) {
    const fs::path file = locate(entry);
    if (std::ranges::find(open_, file) != open_.end()) {
      entry.reject(formatted("{} imports itself through this", file.string()));
    }
    if (open_.size() > kMaxImportDepth) {
      entry.reject(formatted("imports nested deeper than {}", kMaxImportDepth));
    }
    const auto known = loaded_.find(file);
    return known != loaded_.end()
               ? known->second
               : loaded_.emplace(file, load(file)).first->second;
  }

  /// Each use counts, or a few small files could double it again and again.
  void count(const Node& node, const Node& use) {
    copied_bytes_ += node.key.size() + node.scalar.size();
    if (++copied_values_ > kMaxRecipeValues ||
        copied_bytes_ > kMaxDocumentText) {
      use.reject(formatted(
          "the imports are past the limit of {} values or {} MiB of text",
          kMaxRecipeValues,
          kMaxDocumentText >> 20));
    }
    for (const Node& child : node.children) {
      count(child, use);
    }
  }

  Node copy_of(const Node& name, const Imports& imports) {
    const auto found = imports.find(name.text());
    if (found == imports.end()) {
      name.reject(
          formatted("'{}' is not among this file's 'imports'", name.text()));
    }
    count(*found->second, name);
    return *found->second;
  }

  void expand(Node& node, const Imports& imports) {
    std::vector<Node> own;
    std::vector<Node> names;
    for (Node& child : std::exchange(node.children, {})) {
      if (child.key == kImportKey) {
        names = child.kind == Kind::kList ? child.children : std::vector{child};
      } else if (
          node.kind == Kind::kList && child.children.size() == 1 &&
          child.children[0].key == kImportKey &&
          child.children[0].kind == Kind::kScalar) {
        Node imported = copy_of(child.children[0], imports);
        if (imported.kind == Kind::kList) {
          std::ranges::move(imported.children, std::back_inserter(own));
        } else {
          own.push_back(std::move(imported));
        }
      } else {
        expand(child, imports);
        own.push_back(std::move(child));
      }
    }
    for (const Node& name : names) {
      Node imported = copy_of(name, imports);
      if (imported.kind != Kind::kMap) {
        name.reject(formatted(
            "'{}' is no map, so it can only be imported as an item of a list",
            name.text()));
      }
      merge_entries(node, std::move(imported.children));
    }
    if (names.empty()) {
      node.children = std::move(own);
    } else {
      merge_entries(node, std::move(own));
    }
  }

  const std::vector<fs::path> trees_;
  /// The files that are being read, the outermost first.
  std::vector<fs::path> open_;
  std::map<fs::path, Node> loaded_;
  size_t bytes_ = 0;
  size_t copied_values_ = 0;
  size_t copied_bytes_ = 0;
};

} // namespace

Node load_composed(
    const fs::path& file, const std::optional<fs::path>& folder) {
  std::vector<fs::path> trees;
  if (folder) {
    std::error_code absent;
    if (!fs::is_directory(*folder, absent)) {
      fail("{} is no folder to import from", folder->string());
    }
    trees.push_back(real_path(*folder));
  }
  // A pipe lies in no folder.
  if (fs::path own = recipe_tree_of(file); !own.empty()) {
    trees.push_back(std::move(own));
  }
  return Composer(std::move(trees)).load(file);
}

Node parse_composed(std::string_view text) {
  if (text.size() > kMaxRecipeBytes) {
    fail(
        "the recipe is larger than the limit of {} MiB", kMaxRecipeBytes >> 20);
  }
  return Composer({}).compose(text, "recipe");
}

} // namespace attnquant::detail
