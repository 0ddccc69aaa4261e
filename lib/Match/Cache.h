// Walks upstream from k or v to where new tokens enter a KV cache.

#ifndef ATTNQUANT_MATCH_CACHE_H
#define ATTNQUANT_MATCH_CACHE_H

#include "Graph/Axes.h"
#include "Match/Attention.h"

namespace attnquant {

struct CacheWalk {
  /// Null if only moves lead back from the operand to no cache.
  const Value *Write = nullptr;
  /// Without a cache: the operation that the walk stopped at.
  const Value *Stop = nullptr;
  /// Every new token passes one of these, and no past token does. Each has the
  /// axes that it may have; none if they were lost on the way.
  std::vector<std::pair<const Value *, std::set<Axes>>> Entries;
};

CacheWalk walkToCache(const Use &Operand);

} // namespace attnquant

#endif // ATTNQUANT_MATCH_CACHE_H
