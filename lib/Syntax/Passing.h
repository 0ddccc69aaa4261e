// How an argument reaches its parameter. A wrap makes a temporary of it.

#ifndef ATTNQUANT_SYNTAX_PASSING_H
#define ATTNQUANT_SYNTAX_PASSING_H

#include "Syntax/Program.h"

namespace clang {
class DeclContext;
class Expr;
class FunctionDecl;
} // namespace clang

namespace attnquant {

/// Notes on Lowered how Callee takes it.
void notePassing(const clang::FunctionDecl &Callee, unsigned Index,
                 const clang::Expr &Argument, const clang::DeclContext &Caller,
                 Node &Lowered);

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_PASSING_H
