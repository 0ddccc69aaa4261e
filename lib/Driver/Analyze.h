// From the files that were named to a plan: decides which units to parse.

#ifndef ATTNQUANT_DRIVER_ANALYZE_H
#define ATTNQUANT_DRIVER_ANALYZE_H

#include "Driver/Project.h"
#include "Driver/Relations.h"

namespace attnquant::driver {

/// What the steps of a run share.
struct Session {
  const Options &Asked;
  const Project &Scope;
  const Commands &Database;
  Sources &Files;
  Workers &Threads;
  /// Before any source was read.
  timespec Start;

  /// Whether attnquant_rewrite compiles the unit from this run's mirror.
  bool isMirrored(const Command &Unit) const;
};

struct Analysis {
  Plan Result;
  /// All C++ units, whether or not they were looked at.
  std::deque<Unit> Units;
  /// Some unit did not compile. Its errors have been printed.
  bool Failed = false;
};

llvm::Expected<Analysis> analyze(const Session &Run);

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_ANALYZE_H
