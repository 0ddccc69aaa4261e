// Where a command looks for headers, as Clang's driver works it out from the
// flags, from variables such as CPATH and from the compiler's own folders.

#ifndef ATTNQUANT_PARSE_SEARCHPATH_H
#define ATTNQUANT_PARSE_SEARCHPATH_H

#include "Parse/Commands.h"

namespace attnquant::driver {

struct SearchFolder {
  enum class Kind { Quoted, Angled, System, Compilers };

  /// Absolute.
  std::string Path;
  Kind Is;
};

struct SearchPath {
  /// In the order in which they are tried.
  std::vector<SearchFolder> Folders;
  /// The files of -include flags.
  std::vector<std::string> Forced;
  /// False if a header map or a framework also finds users' headers.
  bool OnlyFolders = true;
};

/// Safe to call from several threads. The result lives as long as the process.
const SearchPath &searchPathOf(const Command &Unit);

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_SEARCHPATH_H
