// Questions about where an operand came from.

#ifndef ATTNQUANT_MATCH_UPSTREAM_H
#define ATTNQUANT_MATCH_UPSTREAM_H

#include "Match/Attention.h"
#include "Match/Trace.h"

namespace attnquant {

/// The input whose values V only moves or scales, if that is all that V does.
const Value *movedInput(const Value &V);

/// Whether V is a buffer, or a member as it was before any method wrote it.
bool isStorage(const Value &V);

/// The quantizers of other annotators do not stand in for those of q, k and v.
bool isOperandQuantizer(const Value &V);

/// The calls of quantizers that V's values have passed, if they all have. Where
/// k and v lie in one tensor, those of that role.
llvm::SmallVector<const Value *> findQuantizers(const Value &V, Role R);
/// The first of those, whatever its role.
const Value *findQuantizer(const Value &V);

/// Whether its keys pass a static quantizer of a called function. The site is
/// then that function's own.
bool isHeldByHelper(const Match &M);

/// The name that recipes know a call's quantizer by, if the code shows it.
std::optional<std::string> quantizerName(const Value &Call);
bool hasRole(const Value &Call, Role R);

/// An operation that scales V or repeats its heads, after any cache.
const Value *findScaleOrRepeat(const Value &V);

/// Whether a called free function makes V by a layer or a product.
bool isProjectedByHelper(const Value &V);

/// Whether Call is an unseen function that may compute attention by itself.
bool looksLikeKernel(const Value &Call);

/// Whether an unseen function takes the q, k and v of M, in place of M.
bool bypasses(const Value &Call, const Match &M);

} // namespace attnquant

#endif // ATTNQUANT_MATCH_UPSTREAM_H
