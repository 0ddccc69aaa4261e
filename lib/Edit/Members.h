// The edits that give a class its quantizers.

#ifndef ATTNQUANT_EDIT_MEMBERS_H
#define ATTNQUANT_EDIT_MEMBERS_H

#include "Edit/Edits.h"
#include "Place/Wrap.h"
#include "Syntax/Index.h"

namespace attnquant {

/// Declares the members that Owner lacks, with the include, and
/// attaches them again wherever a copy loses them. Returns why not, if that
/// cannot be done.
std::optional<Finding> addMembers(const Index &All, const Class &Owner,
                                  llvm::ArrayRef<Member> Members, Edits &Out);

} // namespace attnquant

#endif // ATTNQUANT_EDIT_MEMBERS_H
