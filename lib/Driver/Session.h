// What the steps of a run share.

#ifndef ATTNQUANT_DRIVER_SESSION_H
#define ATTNQUANT_DRIVER_SESSION_H

#include "Base/Paths.h"
#include "Driver/Project.h"
#include "Driver/Workers.h"
#include "Parse/Commands.h"
#include "Parse/Sources.h"

namespace attnquant::driver {

struct Session {
  const Options &Asked;
  const Project &Scope;
  const Commands &Database;
  Sources &Files;
  Workers &Threads;
  /// Before any source was read.
  timespec Start;

  /// Whether attnquant_rewrite started the run.
  bool forCMake() const { return !Asked.CMakeTargets.empty(); }

  /// Whether attnquant_rewrite compiles the unit from this run's mirror.
  bool isMirrored(const Command &Unit) const {
    return forCMake() && !Unit.Mirror.empty() &&
           Unit.Mirror == realPath(Asked.OutputDir);
  }
};

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_SESSION_H
