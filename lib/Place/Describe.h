// Puts matches into the words of the report.

#ifndef ATTNQUANT_PLACE_DESCRIBE_H
#define ATTNQUANT_PLACE_DESCRIBE_H

#include "Place/Placement.h"

namespace attnquant {

/// Sets the report's operands and status.
void describeOperands(const Wraps &Operands, Site &Report);

/// Without the owner and the new quantizers' names. Operands may be null.
Site describeSite(const Match &M, const Wraps *Operands);

/// Remarks on a site that is rewritten.
std::vector<Finding> describeCaveats(const Match &M, const Wraps &Operands);

/// A skipped site for an unseen function. Bypassed may be null.
Site describeKernel(const Value &Call, const Match *Bypassed);

} // namespace attnquant

#endif // ATTNQUANT_PLACE_DESCRIBE_H
