// Which tokens a macro turns into a string. The AST does not say.

#ifndef ATTNQUANT_SYNTAX_STRINGIZED_H
#define ATTNQUANT_SYNTAX_STRINGIZED_H

#include "clang/Basic/SourceLocation.h"
#include "llvm/ADT/DenseSet.h"

namespace clang {
class Preprocessor;
} // namespace clang

namespace attnquant {

/// Where the tokens stand in their files.
using StringizedTokens = llvm::DenseSet<clang::SourceLocation>;

/// Fills Found while PP runs. Tokens that `##` pastes count too.
void watchStringizing(clang::Preprocessor &PP, StringizedTokens &Found);

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_STRINGIZED_H
