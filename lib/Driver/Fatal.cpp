#include "Driver/Fatal.h"

#include "Driver/Run.h"

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/ErrorHandling.h"

#include <atomic>
#include <cstdio>
#include <exception>
#include <new>
#include <unistd.h>
#include <utility>

namespace attnquant::driver {
namespace {

llvm::function_ref<void()> LastAction;

/// Allocates nothing.
[[noreturn]] void stop(const char *Reason) {
  // The first thread to fail speaks for all.
  static std::atomic_flag IsStopping;
  while (IsStopping.test_and_set())
    pause();
  for (const char *Part : {"attnquant: error: ", Reason, "\n"})
    std::fputs(Part, stderr);
  if (LastAction)
    LastAction();
  _exit(Failed);
}

[[noreturn]] void outOfMemory() {
  stop("out of memory; a lower -j needs less");
}

[[noreturn]] void uncaught() {
  try {
    if (std::exception_ptr Thrown = std::current_exception())
      std::rethrow_exception(Thrown);
  } catch (const std::bad_alloc &) {
    outOfMemory();
  } catch (const std::exception &Problem) {
    stop(Problem.what());
  } catch (...) {
    stop("an unknown exception was thrown");
  }
  stop("the run cannot go on");
}

} // namespace

void exitOnFatalErrors() {
  std::set_new_handler(outOfMemory);
  std::set_terminate(uncaught);
  llvm::install_bad_alloc_error_handler(
      [](void *, const char *, bool) { outOfMemory(); });
  llvm::install_fatal_error_handler([](void *, const char *Reason, bool) {
    stop(llvm::StringRef(Reason).starts_with("pthread_create")
             ? "out of memory or of threads; a lower -j needs less"
             : Reason);
  });
}

Finally::Finally(llvm::function_ref<void()> Action) { LastAction = Action; }

Finally::~Finally() { std::exchange(LastAction, nullptr)(); }

} // namespace attnquant::driver
