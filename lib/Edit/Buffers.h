// The calls of attnquant::packable, their include, and the members' placement.

#ifndef ATTNQUANT_EDIT_BUFFERS_H
#define ATTNQUANT_EDIT_BUFFERS_H

#include "Edit/Edits.h"
#include "Syntax/Index.h"

namespace attnquant {

void addPackable(const SourceFile &File, Range Buffer, Edits &Out);

/// Removes all the calls in a file, and then their include.
void removePackables(const SourceFile &File, Edits &Out);

/// Changes a member that an earlier run placed at the cache into a packed one.
void upgradeMember(const Index &All, const Class &Here, llvm::StringRef Name,
                   Edits &Out);

} // namespace attnquant

#endif // ATTNQUANT_EDIT_BUFFERS_H
