// Fills in ClassUses, from every expression of the users' files. Unlike the
// rest of the analysis it reads templates as they are instantiated, too.

#ifndef ATTNQUANT_SYNTAX_USES_H
#define ATTNQUANT_SYNTAX_USES_H

#include "Syntax/Locator.h"

namespace attnquant {

void findUses(llvm::ArrayRef<clang::Decl *> TopLevel, Locator &Where,
              Program &Result);

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_USES_H
