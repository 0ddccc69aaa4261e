#include "Match/Cache.h"

#include "Match/Trace.h"

#include "llvm/ADT/SetVector.h"

using llvm::ArrayRef;

namespace attnquant {

ValueSet upstream(ArrayRef<const Value *> From, const Storage *Left) {
  ValueSet All;
  for (ValueList Pending(From); !Pending.empty() && All.size() < MaxTraced;)
    if (const Value *V = Pending.pop_back_val(); All.insert(V).second)
      Pending.append(Left && V->Kind == Op::Object ? Left->membersOf(*V)
                     : Left && (V->Kind == Op::Tuple || V->Kind == Op::Phi)
                         ? V->Inputs
                         : tokenSources(*V));
  return All;
}

/// Where Part's tokens are made or come in.
static ValueList leavesOf(const Value &Part) {
  ValueList Leaves;
  for (const Value *V : upstream(&Part))
    if (tokenSources(*V).empty() && !isBlank(*V))
      Leaves.push_back(V);
  return Leaves;
}

static bool isGiven(const Value &Part) {
  ValueList Leaves = leavesOf(Part);
  return !Leaves.empty() && llvm::all_of(Leaves, [](const Value *V) {
    return V->Kind == Op::Input && V->isActivation();
  });
}

CacheFlow::CacheFlow(const Storage &Left, ArrayRef<const Value *> Operands)
    : Left(Left) {
  collect(Operands);
  spreadPast();
  for (const Value *V : All)
    if (V->Kind == Op::Concat && !holdsPast(*V))
      findGivenPast(*V);
  findGivenAlternatives();
  spreadPast();
}

void CacheFlow::collect(ArrayRef<const Value *> Operands) {
  for (ValueList Pending(Operands); !Pending.empty();) {
    IsCut = All.size() >= MaxTraced;
    if (IsCut)
      return;
    const Value *V = Pending.pop_back_val();
    if (!All.insert(V).second)
      continue;
    ValueList Earlier = Left.keptIn(*V);
    if (!Earlier.empty())
      Stored.insert(V);
    Pending.append(Earlier);
    Pending.append(tokenSources(*V));
  }
  // What is written into is a buffer, wherever it comes from.
  for (const Value *Write : All) {
    if (Write->Kind != Op::Write || !joinsTokens(*Write))
      continue;
    llvm::SmallSetVector<const Value *, 8> Bases;
    Bases.insert(Write->input(0));
    for (size_t I = 0; I < Bases.size(); ++I)
      if (const Value *V = Bases[I];
          V->Kind == Op::Phi || V->Kind == Op::Tuple || isMove(V->Kind))
        Bases.set_union(tokenSources(*V));
      else if (V->Kind == Op::Input || has(V->Kind, trait::Unseen))
        Stored.insert(V);
  }
}

void CacheFlow::storeLeaves(const Value &Part) {
  for (const Value *Leaf : leavesOf(Part))
    Stored.insert(Leaf);
}

bool CacheFlow::isHandedBack(const Value &Tokens) {
  if (!Tokens.In)
    return false;
  const Frame *Call = Tokens.In->root();
  ValueSet Returned = upstream(Left.handedBack(*Call), &Left);
  bool Is = llvm::any_of(leavesOf(Tokens), [&](const Value *Leaf) {
    return Returned.contains(Leaf);
  });
  if (Is)
    HandingBack.insert(Call);
  return Is;
}

/// Of parts that are all given by the caller; past the end if nothing shows it.
size_t CacheFlow::findNewPart(const Value &Cat, const ValueList &Parts) const {
  auto Leaf = [&](size_t Index) { return leavesOf(*Parts[Index]).front(); };
  auto IsInList = [](const Value *Part) {
    return llvm::any_of(upstream(Part),
                        [](const Value *V) { return isElement(*V); });
  };
  // The first step has the new tokens alone.
  auto StandsAlone = [&](size_t Index) {
    return llvm::any_of(All, [&](const Value *Choice) {
      return Choice->Kind == Op::Phi && upstream(Choice).contains(&Cat) &&
             llvm::any_of(Choice->Inputs, [&](const Value *Option) {
               return leavesOf(*Option) == ValueList{Leaf(Index)} &&
                      IsInList(Option) == IsInList(Parts[Index]);
             });
    });
  };
  auto IsOnlyRead = [&](size_t Index) {
    return !Left.isAssigned(*Leaf(Index));
  };
  auto IsLoose = [&](size_t Index) {
    return !isMember(*Leaf(Index)) && !IsInList(Parts[Index]);
  };
  // Two habits that agree: new tokens are passed first, and joined last.
  auto IsUsual = [&](size_t Index) {
    return Index + 1 == Parts.size() && Leaf(Index)->Id < Leaf(0)->Id;
  };
  for (llvm::function_ref<bool(size_t)> Shows :
       std::initializer_list<llvm::function_ref<bool(size_t)>>{
           StandsAlone, IsOnlyRead, IsLoose, IsUsual})
    if (auto Found = llvm::to_vector(
            llvm::make_filter_range(llvm::seq(Parts.size()), Shows));
        Found.size() == 1)
      return Found.front();
  return Parts.size();
}

void CacheFlow::findGivenPast(const Value &Cat) {
  ValueList Parts, Given;
  llvm::copy_if(tokenSources(Cat), std::back_inserter(Parts),
                [](const Value *Part) {
                  return !Part->IsWeight && !leavesOf(*Part).empty();
                });
  llvm::copy_if(Parts, std::back_inserter(Given),
                [](const Value *Part) { return isGiven(*Part); });
  if (Parts.size() < 2 || Given.empty())
    return;
  const Value *Axis = Cat.Inputs.back();
  bool MayJoinChannels = Axis->Kind == Op::Integer && Axis->Number == -1;
  const Value *New = nullptr;
  if (Given.size() < Parts.size()) {
    New = *llvm::find_if(Parts, [&](const Value *Part) {
      return !llvm::is_contained(Given, Part);
    });
    // The halves of one parameter, of which one is rotated.
    if (MayJoinChannels &&
        (New->Origins & ~Given.front()->Origins) != New->Origins)
      return;
  } else if (leavesOf(*Parts.front()) == leavesOf(*Parts.back())) {
    return;
  } else if (size_t Index = findNewPart(Cat, Parts); Index < Parts.size()) {
    New = Parts[Index];
  }
  if (!New || !isHandedBack(*New)) {
    if (!MayJoinChannels)
      Unreturned = &Cat;
    return;
  }
  for (const Value *Part : Given)
    if (Part != New)
      storeLeaves(*Part);
  spreadPast();
}

/// In `past ? *past : project(x)`, where the caller gets the choice back.
void CacheFlow::findGivenAlternatives() {
  ValueList Joined;
  for (const Value *V : All)
    if (joinsTokens(*V))
      Joined.push_back(V);
  ValueSet InJoins = upstream(Joined);
  for (const Value *Choice : All) {
    if (Choice->Kind != Op::Phi || !Choice->In || InJoins.contains(Choice))
      continue;
    // A reference that is assigned holds the past, wherever its tokens are
    // from.
    auto IsAssigned = [&](const Value *Option) {
      return llvm::any_of(leavesOf(*Option), [&](const Value *Leaf) {
        return Left.isAssigned(*Leaf);
      });
    };
    bool HasReference = llvm::any_of(Choice->Inputs, IsAssigned);
    auto Made = llvm::find_if(Choice->Inputs, [&](const Value *Option) {
      return !leavesOf(*Option).empty() &&
             (!isGiven(*Option) || (HasReference && !IsAssigned(Option)));
    });
    for (const Value *Option : Choice->Inputs)
      if (Made != Choice->Inputs.end() && isGiven(*Option) &&
          (Option->Origins & (*Made)->Origins) == 0 &&
          llvm::none_of(
              leavesOf(*Option),
              [&](const Value *Leaf) { return InJoins.contains(Leaf); }) &&
          isHandedBack(**Made))
        storeLeaves(*Option);
  }
}

bool CacheFlow::addsPast(const Value &V) const {
  // What the methods may have left in a member.
  if (!V.In)
    return V.isActivation();
  if (V.Kind == Op::Write)
    return V.isActivation() && joinsTokens(V);
  // In a loop, a cat takes its own earlier result.
  return V.Kind == Op::Concat &&
         llvm::any_of(upstream(tokenSources(V)), [&](const Value *Earlier) {
           return Earlier->Syntax == V.Syntax && Earlier->Kind == V.Kind &&
                  Earlier->In->Path == V.In->Path;
         });
}

void CacheFlow::spreadPast() {
  for (const Value *V : All)
    if (!holdsPast(*V) &&
        (Stored.contains(V) ||
         llvm::any_of(tokenSources(*V),
                      [&](const Value *Source) {
                        return holdsPast(*Source) ||
                               (V->In && Source->In && Source->isActivation() &&
                                Source->In->root() != V->In->root());
                      }) ||
         addsPast(*V)))
      Past.insert(V);
}

const Value *findCacheBehind(const Storage &Left, const CacheFlow &Flow,
                             const Value &Leaf) {
  constexpr size_t MaxVisits = 256;
  llvm::SmallSetVector<const Value *, 16> Reached;
  Reached.insert(&Leaf);
  for (size_t I = 0; I < Reached.size() && I < MaxVisits; ++I) {
    const Value &V = *Reached[I];
    if (Flow.holdsPast(V) || (!V.In && V.isActivation()) ||
        (joinsTokens(V) && CacheFlow(Left, &V).holdsPast(V)))
      return &V;
    // A projection makes other tokens, and positions may well count the past.
    if (has(V.Kind, trait::Unmixed) || V.Kind == Op::Opaque ||
        V.Kind == Op::Tuple)
      for (const Value *Source : V.sources())
        if (Source->isActivation() || Flow.holdsPast(*Source))
          Reached.insert(Source);
  }
  return nullptr;
}

} // namespace attnquant
