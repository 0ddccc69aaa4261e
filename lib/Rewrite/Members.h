// The edits that give a class its quantizers.

#ifndef ATTNQUANT_REWRITE_MEMBERS_H
#define ATTNQUANT_REWRITE_MEMBERS_H

#include "Rewrite/Edits.h"
#include "Rewrite/Index.h"
#include "Rewrite/Wrap.h"

namespace attnquant {

/// Declares the members that Owner lacks, with the include, and
/// attaches them again wherever a copy loses them. Returns why not, if that
/// cannot be done.
std::optional<Finding> addMembers(const Index &All, const Class &Owner,
                                  llvm::ArrayRef<Member> Members, Edits &Out);

} // namespace attnquant

#endif // ATTNQUANT_REWRITE_MEMBERS_H
