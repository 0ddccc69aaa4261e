#pragma once

// The build writes this header. It refuses another LibTorch than the runtime's.
#if __has_include(<attnquant/built_for.h>)
#include <attnquant/built_for.h>
#endif

/// Marks what the shared library exports.
#define ATTNQUANT_API __attribute__((visibility("default")))
