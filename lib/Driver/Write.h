// All that the tool writes, apart from its cache.

#ifndef ATTNQUANT_DRIVER_WRITE_H
#define ATTNQUANT_DRIVER_WRITE_H

#include "Base/Types.h"

#include "llvm/Support/Error.h"

#include <csignal>

namespace attnquant::driver {

/// Those that writeInPlace puts off. Other threads have to block them.
sigset_t interruptSignals();

/// Edits users' files: all of them, or none if one is read-only, has changed
/// since it was parsed, or does not fit on the disk.
llvm::Error writeInPlace(const std::map<std::string, FileEdit> &Files,
                         bool Reverting);

/// Replaces a file atomically, making its folder if need be. If it holds Text
/// already, it keeps its timestamp.
llvm::Error writeIfChanged(const std::string &Path, llvm::StringRef Text);

/// "-" is stdout.
llvm::Error writeOutput(const std::string &Path, llvm::StringRef Text);

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_WRITE_H
