// Walks upstream from k or v to where new tokens enter a KV cache.

#ifndef ATTNQUANT_MATCH_CACHE_H
#define ATTNQUANT_MATCH_CACHE_H

#include "Graph/Axes.h"
#include "Match/Attention.h"

namespace attnquant {

/// New tokens, as they join the past.
struct CacheEntry {
  const Value *Tokens;
  /// The axes that they may have; none if those were lost on the way.
  std::set<Axes> Possible;
  /// The operations that take them in.
  std::vector<const Value *> Joins = {};
  /// What is made from them and enters too, so needs no quantizer of its own.
  std::vector<const Value *> Covered = {};
};

struct CacheWalk {
  /// Without a cache: the operation that the walk stopped at.
  const Value *Stop = nullptr;
  /// Every new token passes one of these, and no past token does.
  std::vector<CacheEntry> Entries;
};

CacheWalk walkToCache(const Use &Operand);

} // namespace attnquant

#endif // ATTNQUANT_MATCH_CACHE_H
