// The two functions that the kernels need of Highway's library. The wheel does
// without that, since it needs a newer libgcc than manylinux has.
#include <hwy/targets.h>

namespace hwy {

int64_t SupportedTargets() {
  __builtin_cpu_init();
  // Highway compiles for these levels of x86-64, with two more extensions.
  const bool has_both =
      __builtin_cpu_supports("aes") && __builtin_cpu_supports("pclmul");
  int64_t targets = HWY_SSE2;
  if (has_both) {
    targets |= __builtin_cpu_supports("x86-64-v2") ? HWY_SSE4 : 0;
    targets |= __builtin_cpu_supports("x86-64-v3") ? HWY_AVX2 : 0;
    targets |= __builtin_cpu_supports("x86-64-v4") ? HWY_AVX3 : 0;
  }
  return targets;
}

ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

} // namespace hwy
