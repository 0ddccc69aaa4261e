// The files that belong to the Clang library in use.

#ifndef ATTNQUANT_PARSE_TOOLCHAIN_H
#define ATTNQUANT_PARSE_TOOLCHAIN_H

#include <string>

namespace attnquant::driver {

/// It need not exist: its folder is where the standard library is looked for.
std::string defaultCompiler();

/// Holds Clang's own headers, such as stddef.h.
std::string resourceFolder();

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_TOOLCHAIN_H
