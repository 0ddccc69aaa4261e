// What the user has chosen, as the analysis sees it.

#ifndef ATTNQUANT_BASE_PLANOPTIONS_H
#define ATTNQUANT_BASE_PLANOPTIONS_H

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace attnquant {

struct PlanOptions {
  /// Why a file must be left alone, as in "is outside the root"; none if it
  /// may be edited.
  std::function<std::optional<std::string>(const std::string &Path)> WhyLocked;
  /// Whether --exclude names the file. Its attention is then no warning.
  std::function<bool(const std::string &Path)> IsExcluded;
  /// From --class and --exclude-class; takes the qualified name.
  std::function<bool(const std::string &Class)> IsSelected;
  /// From --assume-attention; takes the qualified name.
  std::function<bool(const std::string &Class)> IsAssumedAttention;
  /// From --ops: names of annotators.
  std::vector<std::string> Ops = {"attention"};
  /// From --kv-at, or from --pack.
  bool KvAtCache = false;
  bool Pack = false;
};

} // namespace attnquant

#endif // ATTNQUANT_BASE_PLANOPTIONS_H
