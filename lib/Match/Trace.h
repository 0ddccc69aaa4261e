// Carries an operand's layout back to all that is only moved into it.

#ifndef ATTNQUANT_MATCH_TRACE_H
#define ATTNQUANT_MATCH_TRACE_H

#include "Match/Attention.h"

namespace attnquant {

/// A longer way is not followed, so that a run stays linear.
constexpr size_t MaxTraced = 4096;

struct IsLater {
  bool operator()(const Value *A, const Value *B) const {
    return A->Id > B->Id;
  }
};
/// The axes that each value may have; none where they were lost on the way.
using AxesByValue = std::map<const Value *, std::set<Axes>, IsLater>;

AxesByValue traceAxes(const Use &Operand, bool PassesScales);

llvm::SmallVector<const Value *> tensorSources(const Value &V);

/// The axes of a cat's parts: those possibilities where it joins tokens.
std::set<Axes> alongTokens(const Value &Cat, std::set<Axes> Possible);

} // namespace attnquant

#endif // ATTNQUANT_MATCH_TRACE_H
