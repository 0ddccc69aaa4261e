// Headers that the tool carries, for when the user's flags do not find them.

#ifndef ATTNQUANT_PARSE_BUILTINHEADERS_H
#define ATTNQUANT_PARSE_BUILTINHEADERS_H

#include "llvm/Support/VirtualFileSystem.h"

namespace attnquant::driver {

/// Exists only in memory, and is searched last.
inline constexpr llvm::StringLiteral BuiltinFolder = "/attnquant-builtin";

llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> builtinHeaders();

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_BUILTINHEADERS_H
