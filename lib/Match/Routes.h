// Carries a product's layout back through a cache, along the ways that its
// tokens really take: k does not come from the part of a tensor that holds v.

#ifndef ATTNQUANT_MATCH_ROUTES_H
#define ATTNQUANT_MATCH_ROUTES_H

#include "Graph/Axes.h"
#include "Match/Attention.h"
#include "Match/Cache.h"

#include "llvm/ADT/SetVector.h"

namespace attnquant {

struct Routes {
  struct Stop {
    llvm::SmallSetVector<const Value *, 2> Sources;
    /// The layouts that it may have; none if they were lost on the way.
    std::set<Axes> Possible;
  };
  std::map<const Value *, Stop, IsEarlier> Stops;
  /// Besides the operands: what is left for later calls.
  ValueSet Kept;
  std::optional<Doubt> Problem;
};

Routes traceRoutes(const Storage &Left, const CacheFlow &Flow,
                   llvm::ArrayRef<const Use *> Operands);

} // namespace attnquant

#endif // ATTNQUANT_MATCH_ROUTES_H
