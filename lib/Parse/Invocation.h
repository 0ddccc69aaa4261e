// From any compiler's command line to a run of Clang's front end.

#ifndef ATTNQUANT_PARSE_INVOCATION_H
#define ATTNQUANT_PARSE_INVOCATION_H

#include "Parse/Commands.h"

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/VirtualFileSystem.h"

#include <memory>
#include <string>

namespace clang {
class CompilerInvocation;
class FrontendAction;
} // namespace clang

namespace attnquant::driver {

/// Settings that only parse: no outputs, warnings or precompiled headers.
/// Flags that Clang does not know are left out, and described in Ignored.
llvm::Expected<std::shared_ptr<clang::CompilerInvocation>>
makeInvocation(const Command &Unit, std::string &Ignored);

/// Returns the compiler's errors; none if it succeeded.
std::optional<std::string>
runAction(const clang::CompilerInvocation &Settings,
          llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> Files,
          std::unique_ptr<clang::FrontendAction> Action);

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_INVOCATION_H
