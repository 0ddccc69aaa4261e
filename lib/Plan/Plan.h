// Decides what to do to a program: sites, findings and edits. No I/O.

#ifndef ATTNQUANT_PLAN_PLAN_H
#define ATTNQUANT_PLAN_PLAN_H

#include "Base/PlanOptions.h"
#include "Base/Types.h"
#include "Syntax/Program.h"

namespace attnquant {

class Rewrite;

/// May refuse classes before their edits become the plan's. Returns more
/// findings.
using Review = llvm::function_ref<std::vector<Finding>(
    llvm::ArrayRef<Lead> Leads, Rewrite &Draft)>;

/// Check is not called for a revert, nor after an error.
Plan plan(const Program &Code, const PlanOptions &Options, Review Check);

} // namespace attnquant

#endif // ATTNQUANT_PLAN_PLAN_H
