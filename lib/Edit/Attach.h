// clone() empties the copy's children and calls reset(); a hand-written
// operator= takes over another module's children, but not the members that
// refer to them. So both must attach the quantizers again.

#ifndef ATTNQUANT_EDIT_ATTACH_H
#define ATTNQUANT_EDIT_ATTACH_H

#include "Edit/Edits.h"
#include "Place/Wrap.h"
#include "Syntax/Index.h"

namespace attnquant {

/// Adds the calls that are missing, or returns why it cannot.
std::optional<Finding> attachAfterCopies(const Index &All, const Class &Owner,
                                         llvm::ArrayRef<Member> Members,
                                         Edits &Out);

/// Reports each return that gets past the calls of an earlier run.
std::vector<Finding> findBypassedAttaches(const Index &All, const Class &Owner,
                                          llvm::ArrayRef<Member> Members);

} // namespace attnquant

#endif // ATTNQUANT_EDIT_ATTACH_H
