// Finds the KV cache behind k or v: which values hold its earlier tokens, and
// which only the new ones.

#ifndef ATTNQUANT_MATCH_CACHE_H
#define ATTNQUANT_MATCH_CACHE_H

#include "Match/Storage.h"

#include "llvm/ADT/DenseSet.h"

namespace attnquant {

/// Why k and v stay at the product.
struct Doubt {
  std::string Why;
  const Value *At = nullptr;
};

/// All that is moved into some operands, in one call or through earlier ones.
class CacheFlow {
public:
  CacheFlow(const Storage &Left, llvm::ArrayRef<const Value *> Operands);

  ValueSet All;
  /// Where tokens of earlier calls come in: members and parameters.
  llvm::DenseSet<const Value *> Stored;
  /// A past that the caller gives, but never gets the new tokens for.
  const Value *Unreturned = nullptr;
  /// The calls that hand their tokens back to the caller, who keeps the cache.
  llvm::SmallPtrSet<const Frame *, 4> HandingBack;
  /// There was more than could be followed.
  bool IsCut = false;

  bool hasCache() const { return !Past.empty(); }
  /// Whether V may hold tokens of earlier steps.
  bool holdsPast(const Value &V) const { return Past.contains(&V); }

private:
  void collect(llvm::ArrayRef<const Value *> Operands);
  void storeLeaves(const Value &Part);
  void findGivenPast(const Value &Cat);
  void findGivenAlternatives();
  size_t findNewPart(const Value &Cat, const ValueList &Parts) const;
  bool isHandedBack(const Value &Tokens);
  bool addsPast(const Value &V) const;
  void spreadPast();

  const Storage &Left;
  llvm::DenseSet<const Value *> Past;
};

/// A cache that Leaf is computed from, as by a rotary embedding of all its
/// keys.
const Value *findCacheBehind(const Storage &Left, const CacheFlow &Flow,
                             const Value &Leaf);

/// Everything that From's tokens come from. Structs are opened if Left is
/// given.
ValueSet upstream(llvm::ArrayRef<const Value *> From,
                  const Storage *Left = nullptr);

} // namespace attnquant

#endif // ATTNQUANT_MATCH_CACHE_H
