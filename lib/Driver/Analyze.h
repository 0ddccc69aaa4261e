// From the selected units to a plan: parses them, and those that they lead to.

#ifndef ATTNQUANT_DRIVER_ANALYZE_H
#define ATTNQUANT_DRIVER_ANALYZE_H

#include "Driver/Relations.h"
#include "Driver/Session.h"

namespace attnquant::driver {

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
