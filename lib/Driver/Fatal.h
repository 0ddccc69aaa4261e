// Ends a run that cannot go on, with a message and status 2. Nothing unwinds,
// because Clang is built without exceptions and would keep its locks.

#ifndef ATTNQUANT_DRIVER_FATAL_H
#define ATTNQUANT_DRIVER_FATAL_H

#include "llvm/ADT/STLFunctionalExtras.h"

namespace attnquant::driver {

/// Covers every thread: a failed allocation, an exception that nothing catches,
/// and LLVM's fatal errors, such as a thread that cannot start.
void exitOnFatalErrors();

/// Runs an action at the end of the scope, or before such an exit. The action
/// must not allocate. There can be one at a time, while the workers are idle.
class Finally {
public:
  explicit Finally(llvm::function_ref<void()> Action);
  Finally(const Finally &) = delete;
  ~Finally();
};

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_FATAL_H
