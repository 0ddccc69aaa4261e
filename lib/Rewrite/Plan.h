// Decides what to do to a program: sites, findings and edits. No I/O.

#ifndef ATTNQUANT_REWRITE_PLAN_H
#define ATTNQUANT_REWRITE_PLAN_H

#include "Syntax/Program.h"
#include "Types.h"

#include <functional>
#include <optional>
#include <string>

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
  /// From --ops: names in Annotate/Registry.h.
  std::vector<std::string> Ops = {"attention"};
  /// From --kv-at.
  bool KvAtCache = false;
  bool Revert = false;
};

Plan plan(const Program &Code, const PlanOptions &Options);

} // namespace attnquant

#endif // ATTNQUANT_REWRITE_PLAN_H
