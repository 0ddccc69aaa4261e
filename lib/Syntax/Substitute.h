// What a call in a template runs, given the arguments that the template has in
// this unit.

#ifndef ATTNQUANT_SYNTAX_SUBSTITUTE_H
#define ATTNQUANT_SYNTAX_SUBSTITUTE_H

#include "Syntax/Resolve.h"

namespace attnquant {

/// For a call on a template parameter, as CRTP and policies make: one shape for
/// each function that it may run. Empty if any of them is not known.
std::vector<CallShape> substituteCall(const clang::CallExpr &Call,
                                      const CallShape &Open,
                                      const clang::DeclContext &Inside);

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_SUBSTITUTE_H
