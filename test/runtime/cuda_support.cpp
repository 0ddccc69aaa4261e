#include "cuda_support.h"

#ifdef ATTNQUANT_TORCH_HAS_CUDA
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAGuard.h>
#endif

namespace attnquant::test {

std::function<void()> captured(const std::function<void()>& action) {
#ifdef ATTNQUANT_TORCH_HAS_CUDA
  torch::cuda::synchronize();
  const c10::cuda::CUDAStreamGuard guard(c10::cuda::getStreamFromPool());
  action();
  torch::cuda::synchronize();
  const auto graph = std::make_shared<at::cuda::CUDAGraph>();
  graph->capture_begin();
  EXPECT_EQ(error_of(action), "");
  graph->capture_end();
  return [graph] { graph->replay(); };
#else
  ADD_FAILURE() << "the tests were built without LibTorch's CUDA headers";
  return action;
#endif
}

} // namespace attnquant::test
