// Absolute paths, and errors about them.

#ifndef ATTNQUANT_BASE_PATHS_H
#define ATTNQUANT_BASE_PATHS_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>

namespace attnquant::driver {

/// Path itself if it is absolute, else Path below Folder.
std::string joinPath(llvm::StringRef Folder, llvm::StringRef Path);

/// The absolute path without links and dots. The file need not exist.
std::string realPath(llvm::StringRef Path);

/// Whether Path is Folder or lies inside it.
bool isBelow(llvm::StringRef Path, llvm::StringRef Folder);

/// Path without Folder if it lies inside, else Path.
std::string shorten(llvm::StringRef Path, llvm::StringRef Folder);

/// The way from Folder to Path, with ".." where needed.
std::string relativePath(llvm::StringRef Path, llvm::StringRef Folder);

/// The nearest of Folder and its ancestors that passes the test.
std::optional<std::string>
findUpward(llvm::StringRef Folder,
           llvm::function_ref<bool(llvm::StringRef)> Test);

bool holds(llvm::StringRef Folder, llvm::StringRef Name);

llvm::Error failure(const std::string &Message);

/// "cannot <Action> <Path>: <reason>".
llvm::Error cannot(llvm::StringRef Action, llvm::StringRef Path,
                   std::error_code Reason);

} // namespace attnquant::driver

#endif // ATTNQUANT_BASE_PATHS_H
