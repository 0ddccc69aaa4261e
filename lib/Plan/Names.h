// Decides which operands share a quantizer, and what each is called.

#ifndef ATTNQUANT_PLAN_NAMES_H
#define ATTNQUANT_PLAN_NAMES_H

#include "Plan/Sites.h"

namespace attnquant {

/// Names the wraps of one class's sites. Taken holds the names that its family
/// has just been given. Returns the members that the new wraps use, in order.
std::vector<Member> nameQuantizers(const Index &All, const Class &Owner,
                                   llvm::ArrayRef<FoundSite *> Sites,
                                   std::set<std::string> Taken);

} // namespace attnquant

#endif // ATTNQUANT_PLAN_NAMES_H
