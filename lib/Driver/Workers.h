// The threads of a run, and its progress line.

#ifndef ATTNQUANT_DRIVER_WORKERS_H
#define ATTNQUANT_DRIVER_WORKERS_H

#include "llvm/Support/ThreadPool.h"

#include <chrono>
#include <mutex>

namespace attnquant::driver {

class Workers {
public:
  /// Zero for one a core.
  explicit Workers(unsigned Count);

  /// Calls Work with each index below Count, and waits. Once a run has taken a
  /// second, a terminal shows the activity and how far it is.
  void forEach(llvm::StringRef Activity, size_t Count,
               llvm::function_ref<void(size_t)> Work);

  /// Writes to stderr from any thread, without spoiling the progress line.
  void say(llvm::StringRef Text);

private:
  void erase();

  llvm::DefaultThreadPool Pool;
  std::chrono::steady_clock::time_point Start;
  std::mutex Lock;
  bool Showing = false;
};

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_WORKERS_H
