// Which quantizer gets which configuration.
#pragma once

#include <attnquant/api.h>
#include <attnquant/config.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace attnquant {

/// The kind of site that a quantizer belongs to.
enum class Op { kAttention, kLinear, kConv };

/// Applies to the quantizers that meet all of its conditions.
struct Rule {
  /// A shell-style wildcard for the whole dotted name.
  std::optional<std::string> quantizer_name = {};
  /// ECMAScript, searched anywhere in the dotted name.
  std::optional<std::string> regex = {};
  std::optional<Op> op = {};
  /// The class that holds the quantizer. Namespaces, template arguments and a
  /// final "Impl" may be left out.
  std::optional<std::string> parent_class = {};

  /// Replaces the whole configuration, and enables unless `enable` is false.
  std::optional<Config> cfg = {};
  std::optional<bool> enable = {};

  /// The highest wins, and on a tie the later rule.
  int64_t priority = 0;
  std::string note = {};
  /// Where the rule was written, for messages. Reading a file fills it in.
  std::string origin = {};

  /// In place of `cfg`: applies that preset's rules, where this rule matches.
  std::optional<std::string> preset = {};
  /// Quantizers with the same label get one scale, and "" unties. With `regex`,
  /// "$1" stands for its first group.
  std::optional<std::string> shared_scale = {};
  /// Gives no warning if it matches nothing.
  bool optional = false;
  /// A condition: whether the keys or values of the quantizer's attention are
  /// cached. To learn that, `quantize` runs its loop once more.
  std::optional<bool> cached = {};
};

/// What the rules decided for one quantizer.
struct Setting {
  bool enable = false;
  Config cfg = {};
  /// The rule that won and its note, for the summary.
  std::string rule = {};
  std::string note = {};
  /// Empty if its scale is its own.
  std::string shared_scale = {};
};

class ATTNQUANT_API Recipe {
 public:
  using Callback = std::function<void(const std::string& name, Setting&)>;

  static Recipe preset(std::string_view name);
  static std::vector<std::string> preset_names();

  /// Reads YAML or JSON. A file may import others of its own recipe tree.
  static Recipe load(const std::filesystem::path& path);
  /// Looks for imports in `import_folder` first.
  static Recipe load(
      const std::filesystem::path& path,
      const std::filesystem::path& import_folder);
  static Recipe parse(std::string_view text);

  /// What `parse` and `load` read back. Both fail if there is a callback.
  std::string to_yaml() const;
  void save(const std::filesystem::path& path) const;

  /// Enables every quantizer with `cfg`, before any rule applies.
  Recipe& set_default(Config cfg);
  Recipe& add(Rule rule);
  /// Calls `callback` for every quantizer, after the rules.
  Recipe& adjust(Callback callback);

  const std::optional<Config>& default_config() const {
    return default_;
  }
  const std::vector<Rule>& rules() const {
    return rules_;
  }
  const std::vector<Callback>& callbacks() const {
    return callbacks_;
  }

 private:
  std::optional<Config> default_;
  std::vector<Rule> rules_;
  std::vector<Callback> callbacks_;
};

} // namespace attnquant
