// Copies what the analysis needs out of an AST, so that the AST can go.

#ifndef ATTNQUANT_SYNTAX_EXTRACT_H
#define ATTNQUANT_SYNTAX_EXTRACT_H

#include "Syntax/Program.h"
#include "Syntax/Stringized.h"

#include "clang/Basic/SourceLocation.h"
#include "llvm/ADT/ArrayRef.h"

#include <functional>
#include <optional>
#include <string>

namespace clang {
class ASTContext;
class Decl;
} // namespace clang

namespace attnquant {

struct ParsedUnit {
  clang::ASTContext &Context;
  /// The top-level declarations that were parsed, not read from a precompiled
  /// header. Those in users' files have their function bodies.
  llvm::ArrayRef<clang::Decl *> TopLevel;
  /// The real path of a user's file, editable or not. None for system headers,
  /// LibTorch and attnquant's runtime.
  std::function<std::optional<std::string>(clang::FileID)> UserPath;
  /// From PPCallbacks::SourceRangeSkipped.
  llvm::ArrayRef<clang::SourceRange> InactiveRanges;
  const StringizedTokens &Stringized;
};

/// Safe to call from several threads, on different ASTs.
Program extract(const ParsedUnit &Unit);

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_EXTRACT_H
