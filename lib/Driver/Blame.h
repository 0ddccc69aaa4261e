// Finds which of many changes break a unit, in few trials.

#ifndef ATTNQUANT_DRIVER_BLAME_H
#define ATTNQUANT_DRIVER_BLAME_H

#include "Parse/Compile.h"

#include "llvm/ADT/BitVector.h"

#include <set>

namespace attnquant::driver {

using Errors = std::vector<CompileError>;

/// Recognizes an error in another trial.
using ErrorId = std::pair<Place, std::string>;
ErrorId idOf(const CompileError &Error);
std::set<ErrorId> idsOf(const Errors &Found);

/// Each guilty change, with an error that it causes.
using Guilty = std::map<size_t, CompileError>;

/// Try gives the errors with some of the changes made, and none with none.
/// Wrong suspects cost only time: a change is blamed only for an error that
/// came and went with it. The changes that are not blamed pass together.
Guilty
blame(size_t Count, llvm::function_ref<Errors(const llvm::BitVector &Made)> Try,
      llvm::function_ref<std::vector<size_t>(const CompileError &)> Suspects);

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_BLAME_H
