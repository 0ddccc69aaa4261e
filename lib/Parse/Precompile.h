// Parses a unit's LibTorch header ahead of it, and the unit after that.

#ifndef ATTNQUANT_PARSE_PRECOMPILE_H
#define ATTNQUANT_PARSE_PRECOMPILE_H

#include "Parse/Scan.h"

#include "llvm/Support/MemoryBuffer.h"

namespace clang {
class Decl;
class FrontendAction;
class FunctionDecl;
} // namespace clang

namespace attnquant::driver {

/// Of the function bodies, it keeps the templates'. Null if the header does not
/// compile. Scanned must have a prefix.
std::unique_ptr<llvm::MemoryBuffer>
precompile(const Command &Unit, const Scan &Scanned, Sources &Files);

/// Like runAction, with the result of precompile read first.
std::optional<std::string>
runAfter(const llvm::MemoryBuffer &Header, const Scan &Scanned,
         clang::CompilerInvocation Settings, Snapshot &View,
         std::unique_ptr<clang::FrontendAction> Action);

/// Whether a function's body may be instantiated with a user's types.
bool isTemplateBody(const clang::Decl &Function);

/// For a function that Sema has just queued for instantiation.
void skipInstantiation(clang::FunctionDecl &Function);

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_PRECOMPILE_H
