// A free function holds the quantizers of its own attention, unless it is a
// mere helper. Then each of its callers holds them, and wraps its arguments.

#ifndef ATTNQUANT_ANNOTATE_CLAIMS_H
#define ATTNQUANT_ANNOTATE_CLAIMS_H

#include "Match/Attention.h"

namespace attnquant {

/// Tells apart the operations of a program, whichever graph they ran in.
using Spot = std::pair<const SourceFile *, unsigned>;
inline Spot spot(const Value &V) {
  return {V.In->Code->File.get(), V.Syntax->Offset};
}

/// A site is known by its context product.
class Claims {
public:
  /// Makes helpers of the free functions between a product and its owner.
  void add(const Value &Context);
  void add(const Function &F, const Value &Context) {
    All.insert(keyOf(F, Context));
  }
  /// For each site in a callee of which the graph's own function knows more. It
  /// has wrapped the operands already, or gives weights for the keys, or with
  /// AtCache, keeps them in a cache.
  void addFromFunction(const Graph &G, bool AtCache);

  bool contains(const Function &F, const Value &Context) const {
    return All.contains(keyOf(F, Context));
  }

private:
  static std::pair<Spot, Spot> keyOf(const Function &F, const Value &Context) {
    return {{F.File.get(), F.Bytes.End}, spot(Context)};
  }

  std::set<std::pair<Spot, Spot>> All;
};

} // namespace attnquant

#endif // ATTNQUANT_ANNOTATE_CLAIMS_H
