// attnquant_rewrite runs after every edit. This spares it the second parse of
// the units whose flags, files and edits are those of the last build.

#ifndef ATTNQUANT_DRIVER_PASSED_H
#define ATTNQUANT_DRIVER_PASSED_H

#include "Driver/Session.h"
#include "Driver/Trials.h"

namespace attnquant::driver {

class PassedUnits {
public:
  /// Empty in any other run.
  explicit PassedUnits(const Session &Run);

  /// Stands for what the unit is with the edits. It must have been surveyed.
  static std::string keyOf(const Unit &Subject, const FileEdits &Changes);

  bool contains(llvm::StringRef Key) const { return Keys.contains(Key); }
  void replaceWith(llvm::ArrayRef<std::string> Passed) const;

private:
  std::string Path;
  llvm::StringSet<> Keys;
};

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_PASSED_H
