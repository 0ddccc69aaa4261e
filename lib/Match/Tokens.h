// Tells the values that hand tokens on from those that make them.

#ifndef ATTNQUANT_MATCH_TOKENS_H
#define ATTNQUANT_MATCH_TOKENS_H

#include "Graph/Graph.h"

namespace attnquant {

using ValueList = llvm::SmallVector<const Value *, 4>;

struct IsEarlier {
  bool operator()(const Value *A, const Value *B) const {
    return A->Id < B->Id;
  }
};
/// Each value comes after its inputs.
using ValueSet = std::set<const Value *, IsEarlier>;

/// The values whose tokens V holds, unchanged but for their order and a common
/// factor. None if V makes tokens, or is given them.
ValueList tokenSources(const Value &V);

/// A new buffer or list, which has no tokens yet.
bool isBlank(const Value &V);

/// One element of a list, a pair or a map, as opposed to a part of a tensor.
bool isElement(const Value &V);

/// A cat, or a write that does more than assemble the channels of a result.
bool joinsTokens(const Value &V);

/// The expression whose value V is, each time that it runs; null if none is.
const Node *expressionOf(const Value &V);
/// The frame that runs that expression.
const Frame &frameOf(const Value &V);

} // namespace attnquant

#endif // ATTNQUANT_MATCH_TOKENS_H
