// What each variable, member and tensor holds at one point of a function.
//
// A branch is undone from a log, not run on a copy, so its cost depends on
// what it changes and not on the size of the function.

#ifndef ATTNQUANT_GRAPH_STORE_H
#define ATTNQUANT_GRAPH_STORE_H

#include "Graph/Graph.h"

#include "llvm/ADT/MapVector.h"

namespace attnquant {

/// A frame's variable, an object's member, or the contents of a tensor that
/// was updated in place.
using Slot = std::pair<const void *, unsigned>;

class Store {
public:
  using Changes = llvm::SmallMapVector<Slot, const Value *, 4>;

  static Slot contentsOf(const Value *Tensor) { return {Tensor, ~0U}; }

  const Value *get(Slot S) const { return Current.lookup(S); }
  void set(Slot S, const Value *V) {
    Log.emplace_back(S, std::exchange(Current[S], V));
  }
  /// Gives a slot the value that it had all along, on every branch.
  void setInitial(Slot S, const Value *V) { Current[S] = V; }

  size_t mark() const { return Log.size(); }
  Changes changesSince(size_t Mark) const {
    Changes All;
    for (const auto &Entry : llvm::drop_begin(Log, Mark))
      All[Entry.first] = get(Entry.first);
    return All;
  }
  void rewind(size_t Mark) {
    for (; Log.size() > Mark; Log.pop_back())
      Current[Log.back().first] = Log.back().second;
  }

private:
  llvm::DenseMap<Slot, const Value *> Current;
  std::vector<std::pair<Slot, const Value *>> Log;
};

} // namespace attnquant

#endif // ATTNQUANT_GRAPH_STORE_H
