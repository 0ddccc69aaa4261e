// What a unit's own compiler assumes when its flags are silent.

#ifndef ATTNQUANT_PARSE_COMPILER_H
#define ATTNQUANT_PARSE_COMPILER_H

#include "Parse/Commands.h"

#include <string>
#include <vector>

namespace attnquant::driver {

struct CompilerDefaults {
  bool IsClang = false;
  /// Whether its standard is C++20 or later.
  bool HasCxx20 = false;
  /// In the order of its search, with our Clang's own headers in place of its
  /// own, which no other compiler can read.
  std::vector<std::string> SystemFolders;
  /// Those of its own. They also hold a few plain headers, such as quadmath.h.
  std::vector<std::string> PrivateFolders;
};

/// The unit's compiler as a path, if it can be found.
std::string compilerOf(const Command &Unit);

/// Runs the compiler, once for each set of flags that choose a toolchain. Null
/// if it is missing or does not answer as GCC and Clang do.
const CompilerDefaults *defaultsOf(const Command &Unit);

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_COMPILER_H
