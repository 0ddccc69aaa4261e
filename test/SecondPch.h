// A second precompiled header, on top of LibTorch's. Clang leaves the virtual
// functions of a precompiled header's templates for each user to instantiate,
// which takes two seconds. Instantiating anything here does it once for all.
#pragma once

namespace attnquant_pch {
template <typename T> void instantiate() {}
inline void trigger() { instantiate<int>(); }
} // namespace attnquant_pch
