// Moves an operand out of a helper, to the argument that it was made from.

#ifndef ATTNQUANT_PLACE_HELPER_H
#define ATTNQUANT_PLACE_HELPER_H

#include "Place/Layout.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace attnquant {

struct TracedArgument {
  /// Null if the operand is more than one argument, moved and scaled.
  const Value *Argument = nullptr;
  /// Then: where the way back ends.
  const Value *Change = nullptr;
  std::optional<Layout> Axes = {};
};

/// Follows Operand back to an argument of Helper.
TracedArgument traceToArgument(const Value &Operand, const Layout &From,
                               const Frame &Helper);

/// Whether Argument also reaches its helper's result other than as an operand
/// that IsWanted, so that quantizing it would change more than attention.
bool leaks(const Value &Argument,
           llvm::function_ref<bool(const Value &, unsigned Side)> IsWanted);

} // namespace attnquant

#endif // ATTNQUANT_PLACE_HELPER_H
