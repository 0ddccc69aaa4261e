// Attention that has no graph: inside LibTorch's own layers, in code that the
// preprocessor dropped, or nested too deeply.

#ifndef ATTNQUANT_PLAN_UNSEEN_H
#define ATTNQUANT_PLAN_UNSEEN_H

#include "Plan/Sites.h"

namespace attnquant {

void addUnseen(const Index &All, const Exclusions &Excluded, FoundSites &Found);

} // namespace attnquant

#endif // ATTNQUANT_PLAN_UNSEEN_H
