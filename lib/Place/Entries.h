// Chooses where new tokens are wrapped on their way into a cache.
//
// The rule: on every way to a product, and to what is kept for later steps,
// each token passes its quantizer exactly once.

#ifndef ATTNQUANT_PLACE_ENTRIES_H
#define ATTNQUANT_PLACE_ENTRIES_H

#include "Match/Routes.h"
#include "Place/Placement.h"

#include "llvm/ADT/MapVector.h"

namespace attnquant {

/// The values that take each value's elements.
class Consumers {
public:
  explicit Consumers(const Graph &G);

  ValueList of(const Value &V) const { return ByInput.lookup(&V); }
  /// All that one expression gives, each time that it runs.
  ValueList valuesOf(const Node &Expression) const {
    return ByExpression.lookup(&Expression);
  }

private:
  llvm::DenseMap<const Value *, ValueList> ByInput;
  llvm::DenseMap<const Node *, ValueList> ByExpression;
};

/// The keys, or the values, of all the sites that read one cache.
struct CachedOperand {
  Role R;
  std::vector<const Use *> Uses;
  CacheFlow Flow;
  Routes Ways;

  CachedOperand(const Storage &Left, Role R, std::vector<const Use *> Uses);

  /// The calls of quantizers that new tokens pass already; or those that the
  /// past does.
  ValueList present(bool OverPast) const;
  /// All that V's tokens come from, also in earlier calls.
  ValueSet behind(const Storage &Left,
                  llvm::ArrayRef<const Value *> From) const;
};

struct EntryRequest {
  const Graph &G;
  const Consumers &Taken;
  const Placer &AtProducts;
  const CachedOperand &Own, &Other;
  /// The object that holds the quantizer.
  const Value *Owner;
};

/// By expression: the wraps that the rule needs, besides those that are
/// present.
using Entries = llvm::MapVector<const Node *, Wrap>;

std::variant<Entries, Doubt> chooseEntries(const EntryRequest &Asked);

} // namespace attnquant

#endif // ATTNQUANT_PLACE_ENTRIES_H
