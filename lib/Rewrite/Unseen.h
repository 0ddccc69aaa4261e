// Attention that has no graph: inside LibTorch's own layers, in code that the
// preprocessor dropped, or nested too deeply.

#ifndef ATTNQUANT_REWRITE_UNSEEN_H
#define ATTNQUANT_REWRITE_UNSEEN_H

#include "Rewrite/Sites.h"

namespace attnquant {

void addUnseen(const Index &All, const Exclusions &Excluded, FoundSites &Found);

} // namespace attnquant

#endif // ATTNQUANT_REWRITE_UNSEEN_H
