// Where an assignment operator must attach the quantizers again.

#ifndef ATTNQUANT_SYNTAX_EXITS_H
#define ATTNQUANT_SYNTAX_EXITS_H

#include "Syntax/Locator.h"

namespace attnquant {

/// The end of the body, and each earlier return that a copy may precede.
std::vector<Exit> findExits(const clang::FunctionDecl &Assignment,
                            Locator &Where, const SourceFile &File);

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_EXITS_H
