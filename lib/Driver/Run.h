// One run of the tool, from options to exit status.

#ifndef ATTNQUANT_DRIVER_RUN_H
#define ATTNQUANT_DRIVER_RUN_H

#include "Driver/Options.h"

namespace attnquant::driver {

enum ExitStatus {
  Done = 0,
  /// An edit is pending under --check, attention was left under --strict, or
  /// --revert left something behind.
  Unfinished = 1,
  Failed = 2,
};

ExitStatus run(const Options &Asked);

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_RUN_H
