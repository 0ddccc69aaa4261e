#include "Match/Cache.h"

#include "Match/Upstream.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/MapVector.h"

namespace attnquant {
namespace {

/// A longer way is not followed, so that a run stays linear.
constexpr size_t MaxValues = 4096;

llvm::SmallVector<const Value *> tensorSources(const Value &V) {
  llvm::SmallVector<const Value *> Tensors;
  llvm::copy_if(V.sources(), std::back_inserter(Tensors),
                [](const Value *Source) { return isTensor(Source->Kind); });
  return Tensors;
}

/// The axes of a cat's parts: those possibilities where it joins tokens.
std::set<Axes> alongTokens(const Value &Cat, std::set<Axes> Possible) {
  const Value *Axis = Cat.Inputs.back();
  std::erase_if(Possible, [&](const Axes &Labels) {
    std::optional<unsigned> At =
        isTensor(Axis->Kind) ? 0 : axisOf(Axis, Labels.size());
    return At ? Labels[*At] != 't' : Axis->Kind == Op::Integer;
  });
  return Possible;
}

/// The axes of one source of V.
std::set<Axes> sourceAxes(const Value &V, size_t Index,
                          const std::set<Axes> &Possible) {
  if (isMove(V.Kind) || V.Kind == Op::Stack)
    return axesBefore(V, Possible);
  if (V.Kind == Op::Concat) {
    std::set<Axes> Joined = alongTokens(V, Possible);
    return Joined.empty() ? Possible : Joined;
  }
  if (V.Kind != Op::Write || Index == 0 || !V.View)
    return Possible;
  std::set<Axes> Viewed;
  for (const Axes &Labels : Possible)
    if (std::optional<Axes> After = axesAfter(*V.View, Labels)) {
      std::replace(After->begin(), After->end(), UnitAxis, BatchAxis);
      Viewed.insert(*After);
    }
  return Viewed;
}

class Walker {
public:
  explicit Walker(const Use &Operand);
  CacheWalk finish();

private:
  void gather(const Use &Operand);
  bool holdsCache(const Value &V) const;
  bool isPast(const Value &Gather, size_t Index) const;

  struct IsLater {
    bool operator()(const Value *A, const Value *B) const {
      return A->Id > B->Id;
    }
  };
  /// The operand and all that is only moved into it, the latest first.
  std::map<const Value *, std::set<Axes>, IsLater> Upstream;
  llvm::DenseSet<const Value *> Cached, Given;
};

void Walker::gather(const Use &Operand) {
  std::vector<Axes> Start = expandPattern(Operand.Layout, Operand.value().Rank);
  Upstream[&Operand.value()].insert(Start.begin(), Start.end());
  // Sources come later in the map, so the loop reaches them.
  for (const auto &[V, Possible] : Upstream)
    if ((isMove(V->Kind) || isGather(V->Kind)) && Upstream.size() < MaxValues)
      for (auto [Index, Source] : llvm::enumerate(tensorSources(*V)))
        Upstream[Source].merge(sourceAxes(*V, Index, Possible));
}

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

Walker::Walker(const Use &Operand) {
  gather(Operand);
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
  if (Upstream.size() >= MaxValues)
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
