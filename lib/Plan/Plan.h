// Decides what to do to a program: sites, findings and edits. No I/O.

#ifndef ATTNQUANT_PLAN_PLAN_H
#define ATTNQUANT_PLAN_PLAN_H

#include "Base/PlanOptions.h"
#include "Base/Types.h"
#include "Syntax/Program.h"

namespace attnquant {

Plan plan(const Program &Code, const PlanOptions &Options);

} // namespace attnquant

#endif // ATTNQUANT_PLAN_PLAN_H
