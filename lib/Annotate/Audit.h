// Checks the wraps that the source has already against what this run works out.

#ifndef ATTNQUANT_ANNOTATE_AUDIT_H
#define ATTNQUANT_ANNOTATE_AUDIT_H

#include "Annotate/Annotator.h"

namespace attnquant {

/// Adds findings to the attention sites, and for look-alikes to the class.
void auditWraps(Subject &S);

Finding describeMismatch(Place Where, std::string Message);

/// For an attention-io wrap that stands directly around its value.
std::optional<Finding> auditLayout(const Value &Call, const Layout &Expected);

/// M with the roles that the user has given it by hand, if it has a Problem and
/// each of its operands passes a quantizer of the user's.
std::optional<Match> acceptHandWraps(const Subject &S, const Match &M);

} // namespace attnquant

#endif // ATTNQUANT_ANNOTATE_AUDIT_H
