// Removes what attnquant inserted. It works on tokens, so that calls in
// inactive code go too, and so that it survives a formatter.

#ifndef ATTNQUANT_REWRITE_REVERT_H
#define ATTNQUANT_REWRITE_REVERT_H

#include "Rewrite/Index.h"
#include "Rewrite/Plan.h"

namespace attnquant {

Plan planRevert(const Index &All, const PlanOptions &Options);

} // namespace attnquant

#endif // ATTNQUANT_REWRITE_REVERT_H
