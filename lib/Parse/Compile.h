// Asks whether a unit compiles, with other text in place of some of its files.

#ifndef ATTNQUANT_PARSE_COMPILE_H
#define ATTNQUANT_PARSE_COMPILE_H

#include "Base/Types.h"
#include "Parse/Scan.h"

#include "llvm/Support/MemoryBuffer.h"

namespace attnquant::driver {

struct CompileError {
  struct Spot {
    Place Where;
    unsigned Offset = 0;
    bool InUsersFile = false;
  };

  std::string Message;
  /// The error's own, then those of its notes. May be empty.
  std::vector<Spot> Spots = {};
  /// Clang rejects this by default, but another compiler may not.
  bool IsDisputed = false;
};

/// Parses the users' files and the runtime's headers whole, and instantiates
/// their templates, and those of any library that get a user's type. Texts goes
/// by real path. Header is from the cache, or null.
std::vector<CompileError>
compile(const Command &Unit, const Scan &Scanned, Sources &Files,
        const llvm::MemoryBuffer *Header,
        const std::map<std::string, std::string> &Texts);

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_COMPILE_H
