// Checks the members that earlier runs added against the classes as they are.

#ifndef ATTNQUANT_PLAN_EARLIER_H
#define ATTNQUANT_PLAN_EARLIER_H

#include "Plan/Sites.h"

namespace attnquant {

std::vector<Finding> checkEarlierMembers(const Index &All,
                                         const Exclusions &Excluded);

} // namespace attnquant

#endif // ATTNQUANT_PLAN_EARLIER_H
