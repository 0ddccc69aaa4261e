// Takes one piece of attnquant's text out again, and leaves valid code.

#ifndef ATTNQUANT_EDIT_REMOVAL_H
#define ATTNQUANT_EDIT_REMOVAL_H

#include "Edit/Additions.h"
#include "Edit/Edits.h"

namespace attnquant {

void removeMembers(const SourceFile &File, const Additions &Added, Edits &Out);

/// Leaves the first argument of the call that starts at First. False if its
/// parentheses do not close.
bool removeCall(const SourceFile &File, const Token &First,
                const Token &Opening, Edits &Out);

enum class Mention { Call, Attach, Other };

/// Removes the use of a member that Name is, unless it is of another kind than
/// attnquant writes.
Mention removeMention(const SourceFile &File, const Token &Name, Edits &Out);

/// Removes the `this` of a capture list that Comment marks.
void removeCapture(const SourceFile &File, const Token &Comment, Edits &Out);

} // namespace attnquant

#endif // ATTNQUANT_EDIT_REMOVAL_H
