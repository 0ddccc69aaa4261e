// The files that belong to the tool and to the Clang library in use.

#ifndef ATTNQUANT_PARSE_TOOLCHAIN_H
#define ATTNQUANT_PARSE_TOOLCHAIN_H

#include "llvm/ADT/StringRef.h"

#include <string>
#include <vector>

namespace attnquant::driver {

/// Path itself if it is absolute, else Path from the tool's own folder.
std::string besideTool(llvm::StringRef Path);

/// How a command starts when no database gives one.
std::vector<std::string> defaultCommand();

/// Holds Clang's own headers, such as stddef.h.
std::string resourceFolder();

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_TOOLCHAIN_H
