// What the tests that need a GPU share. Their suites' names start with "Cuda".
#pragma once

#include "packed_support.h"

namespace attnquant::test {

class CudaTest : public CacheTest {
 protected:
  void SetUp() override {
    if (!torch::cuda::is_available()) {
      GTEST_SKIP() << "LibTorch sees no CUDA device";
    }
  }

  void TearDown() override {
    if (!IsSkipped()) {
      // After an assertion in a kernel, every later call of the process fails.
      EXPECT_EQ(error_of([] { torch::cuda::synchronize(); }), "");
    }
  }
};

/// Runs `action` once, and records its second run in a CUDA graph. The result
/// replays that.
std::function<void()> captured(const std::function<void()>& action);

} // namespace attnquant::test
