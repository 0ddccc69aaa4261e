// Removes what attnquant inserted. It works on tokens, so that calls in
// inactive code go too, and so that it survives a formatter.

#ifndef ATTNQUANT_PLAN_REVERT_H
#define ATTNQUANT_PLAN_REVERT_H

#include "Plan/Plan.h"
#include "Syntax/Index.h"

namespace attnquant {

Plan planRevert(const Index &All, const PlanOptions &Options);

} // namespace attnquant

#endif // ATTNQUANT_PLAN_REVERT_H
