#include "Match/Cache.h"

#include "Match/Upstream.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/MapVector.h"

namespace attnquant {
namespace {

class Walker {
public:
  explicit Walker(const Use &Operand);
  CacheWalk finish();

private:
  bool holdsCache(const Value &V) const;
  bool isPast(const Value &Gather, size_t Index) const;

  AxesByValue Upstream;
  llvm::DenseSet<const Value *> Cached, Given;
};

/// Whether one part of a cat, a write or a choice is what the cache held.
bool Walker::isPast(const Value &Gather, size_t Index) const {
  llvm::SmallVector<const Value *> Parts = tensorSources(Gather);
  const Value &Part = *Parts[Index];
  if (Gather.Kind == Op::Write)
    return Index == 0;
  if (Gather.Kind == Op::Phi)
    return isStorage(Part);
  // A caller hands in the past, and new tokens come last.
  return Gather.Kind == Op::Concat && Index + 1 < Parts.size() &&
         (isStorage(Part) || Given.contains(&Part)) &&
         !alongTokens(Gather, Upstream.at(&Gather)).empty();
}

bool Walker::holdsCache(const Value &V) const {
  for (auto [Index, Source] : llvm::enumerate(tensorSources(V)))
    if (Cached.contains(Source) ||
        (isGather(V.Kind) && V.isActivation() && isPast(V, Index)))
      return true;
  return false;
}

Walker::Walker(const Use &Operand)
    : Upstream(traceAxes(Operand, /*PassesScales=*/false)) {
  for (const Value *V : llvm::make_first_range(llvm::reverse(Upstream))) {
    bool Moves = isMove(V->Kind) || isGather(V->Kind);
    if (V->Kind == Op::Input ||
        ((isMove(V->Kind) || V->Kind == Op::Phi) &&
         llvm::all_of(tensorSources(*V),
                      [&](const Value *S) { return Given.contains(S); })))
      Given.insert(V);
    if (Moves && holdsCache(*V))
      Cached.insert(V);
  }
}

CacheWalk Walker::finish() {
  CacheWalk Result;
  if (Upstream.size() >= MaxTraced)
    return Result;
  llvm::DenseSet<const Value *> Reached;
  llvm::MapVector<const Value *, CacheEntry> Entries;
  if (Cached.contains(Upstream.begin()->first))
    Reached.insert(Upstream.begin()->first);
  for (const Value *V : llvm::make_first_range(Upstream)) {
    if (!Result.Stop && takesValues(V->Kind) && !isMove(V->Kind) &&
        !isGather(V->Kind))
      Result.Stop = V;
    if (!Reached.contains(V))
      continue;
    for (auto [Index, Source] : llvm::enumerate(tensorSources(*V))) {
      if (Cached.contains(Source)) {
        Reached.insert(Source);
      } else if (isGather(V->Kind) && !isPast(*V, Index)) {
        Entries.insert({Source, {Source, Upstream.at(Source)}})
            .first->second.Joins.push_back(V);
      }
    }
  }

  llvm::DenseSet<const Value *> Covered;
  for (const Value *Tokens : llvm::make_first_range(Entries))
    for (const Value *At = Tokens; isMove(At->Kind);)
      if (auto Source = Entries.find(At = At->input(0));
          Source != Entries.end()) {
        Source->second.Covered.push_back(Tokens);
        Covered.insert(Tokens);
      }
  for (auto &[Tokens, Entry] : Entries)
    if (!Covered.contains(Tokens))
      Result.Entries.push_back(std::move(Entry));
  return Result;
}

} // namespace

CacheWalk walkToCache(const Use &Operand) { return Walker(Operand).finish(); }

} // namespace attnquant
