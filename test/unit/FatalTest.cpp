#include "Driver/Fatal.h"
#include "Driver/Workers.h"

#include <gtest/gtest.h>

using namespace attnquant::driver;
using testing::ExitedWithCode;

namespace {

/// The other jobs go on, so the run ends only if the failure ends it.
void inOneWorker(llvm::function_ref<void()> Fail) {
  exitOnFatalErrors();
  Workers(2).forEach("working", 8, [&](size_t Index) {
    if (Index == 3)
      Fail();
  });
}

TEST(FatalDeathTest, AnExceptionInAWorker) {
  EXPECT_EXIT(inOneWorker([] { throw std::out_of_range("no such key"); }),
              ExitedWithCode(2), "attnquant: error: no such key");
  EXPECT_EXIT(inOneWorker([] { throw 1; }), ExitedWithCode(2),
              "unknown exception");
}

TEST(FatalDeathTest, MemoryRunsOutInAWorker) {
  EXPECT_EXIT(inOneWorker([] { throw std::bad_alloc(); }), ExitedWithCode(2),
              "out of memory");
  EXPECT_EXIT(inOneWorker([] { llvm::report_bad_alloc_error("malloc"); }),
              ExitedWithCode(2), "out of memory");
}

TEST(FatalDeathTest, TheLastActionRuns) {
  auto FailWhileWriting = [] {
    exitOnFatalErrors();
    auto RemoveDrafts = [] { std::fputs("drafts removed", stderr); };
    Finally CleanUp(RemoveDrafts);
    llvm::report_fatal_error("stuck");
  };
  EXPECT_EXIT(FailWhileWriting(), ExitedWithCode(2), "stuck\ndrafts removed");
}

} // namespace
