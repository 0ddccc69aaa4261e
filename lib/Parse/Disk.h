#ifndef ATTNQUANT_PARSE_DISK_H
#define ATTNQUANT_PARSE_DISK_H

#include "llvm/Support/VirtualFileSystem.h"

namespace attnquant::driver {

/// The real files, with a working folder of their own. A read that runs out of
/// memory ends the run, as it would otherwise pass for the source's own error.
llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> disk();

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_DISK_H
