// Stops a program that has loaded another LibTorch than the runtime was built
// for, before it can crash. attnquant/built_for.h does so at compile time.
#include "base/error.h"

#include <torch/version.h>

#include <map>

// NOLINTBEGIN(readability-identifier-naming)
namespace caffe2 {
// Weak, because its name differs between the two ABIs of libstdc++.
__attribute__((weak, visibility("default")))
const std::map<std::string, std::string>&
GetBuildOptions();
} // namespace caffe2
// NOLINTEND(readability-identifier-naming)

namespace attnquant::detail {
namespace {

__attribute__((constructor(101))) void refuse_another_libtorch() {
  const std::string built = formatted(
      "{}.{}.{}",
      TORCH_VERSION_MAJOR,
      TORCH_VERSION_MINOR,
      TORCH_VERSION_PATCH);
  std::string loaded = "one with the other ABI of libstdc++";
  if (caffe2::GetBuildOptions) {
    const auto& options = caffe2::GetBuildOptions();
    const auto entry = options.find("TORCH_VERSION");
    if (entry == options.end()) {
      return;
    }
    const std::string& version = entry->second;
    loaded = version.substr(0, version.find_first_not_of("0123456789."));
  }
  if (loaded != built) {
    stop_program(formatted(
        "this runtime was built for LibTorch {}, but the program has loaded "
        "{}. Check LD_LIBRARY_PATH, or build again against that LibTorch",
        built,
        loaded));
  }
}

} // namespace
} // namespace attnquant::detail
