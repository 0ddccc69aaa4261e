// Checks a cache's wraps against the code outside its module: the module's
// callers, and all that touches the members that hold the cache.

#ifndef ATTNQUANT_ANNOTATE_WRITERS_H
#define ATTNQUANT_ANNOTATE_WRITERS_H

#include "Match/Attention.h"
#include "Match/Storage.h"
#include "Syntax/Index.h"

namespace attnquant {

struct WrappedCache {
  const Class *Module = nullptr;
  /// The members that hold it.
  std::vector<const Node *> Fields;
  /// The module's methods whose writes have been followed.
  llvm::DenseSet<const Function *> Methods;
  /// The module's products, with the side of k or v.
  std::set<std::pair<const Node *, unsigned>> Products;
  /// The expressions that pass the k or the v quantizer.
  llvm::DenseSet<const Node *> Wrapped;
  /// The module's callers pass it as tensors of their own.
  bool IsWithCallers = false;
};

struct OtherWriter {
  Place Where;
  /// Or else it stores tokens that have not passed the quantizer.
  bool PassesTwice = false;
};

class Writers {
public:
  explicit Writers(const Index &All) : All(All) {}

  std::optional<OtherWriter> find(const WrappedCache &Cache);
  void wantCallers(const Function &F);

  /// The units that call or name these may hold more writers.
  std::set<Lead> Wanted;

private:
  /// A class, or a free function.
  struct Neighbour {
    Graph G;
    Storage Left;
    /// Where its attention is.
    std::optional<std::vector<const Frame *>> Sites = {};

    explicit Neighbour(Graph Built) : G(std::move(Built)), Left(G) {}
  };
  class Check;

  void index();
  Neighbour &around(const Function &F);
  /// It has attention, so its own quantizers serve what it stores.
  bool attends(const Function &F, const WrappedCache &Cache);
  std::vector<const Function *> findSuspects(const WrappedCache &Cache);

  const Index &All;
  bool IsIndexed = false;
  llvm::StringMap<std::vector<std::pair<const Function *, const Node *>>>
      Mentions;
  llvm::DenseMap<const Function *, llvm::SmallVector<const Function *>> Callers;
  std::map<const void *, Neighbour> Neighbours;
};

} // namespace attnquant

#endif // ATTNQUANT_ANNOTATE_WRITERS_H
