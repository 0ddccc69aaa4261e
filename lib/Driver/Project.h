// Which files and classes a run may edit.

#ifndef ATTNQUANT_DRIVER_PROJECT_H
#define ATTNQUANT_DRIVER_PROJECT_H

#include "Base/PlanOptions.h"
#include "Driver/Options.h"

#include "llvm/Support/GlobPattern.h"
#include "llvm/Support/Regex.h"

namespace attnquant::driver {

class Project {
public:
  /// The options must outlive the project.
  static llvm::Expected<Project> open(const Options &Asked);

  const std::string &root() const { return Root; }
  /// Where git apply has to run: the paths in a diff start here.
  const std::string &diffBase() const { return DiffBase; }

  bool isExcluded(llvm::StringRef Path) const;
  std::optional<std::string> whyLocked(llvm::StringRef Path) const;
  /// Refers to this object.
  PlanOptions planOptions() const;

private:
  std::string Root;
  std::string DiffBase;
  std::vector<llvm::GlobPattern> Excludes;
  std::vector<llvm::Regex> Classes, ExcludedClasses, AssumedAttention;
};

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_PROJECT_H
