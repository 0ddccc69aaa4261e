// Removes what attnquant inserted. It works on tokens alone, so it reaches
// inactive code and files that do not compile, and survives a formatter.

#ifndef ATTNQUANT_PLAN_REVERT_H
#define ATTNQUANT_PLAN_REVERT_H

#include "Base/PlanOptions.h"
#include "Syntax/Scopes.h"

#include <set>

namespace attnquant {

/// Reverts the classes of the Chosen files, with their uses in any of Units.
Plan planRevert(llvm::ArrayRef<UnitFiles> Units,
                const std::set<const SourceFile *> &Chosen,
                const PlanOptions &Options);

} // namespace attnquant

#endif // ATTNQUANT_PLAN_REVERT_H
