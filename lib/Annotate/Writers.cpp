#include "Annotate/Writers.h"

#include "Graph/Build.h"
#include "Match/Cache.h"
#include "Place/Placement.h"

namespace attnquant {

void Writers::index() {
  if (std::exchange(IsIndexed, true))
    return;
  for (const Function *F : All.functions())
    F->forEachNode([&](const Node &N) {
      if ((N.Kind == Node::Field || N.Kind == Node::Global) &&
          N.Type != Node::Scalar)
        Mentions[N.Name].emplace_back(F, &N);
      if (N.Callee)
        for (const Function *Callee : All.Code.callees(N, *F))
          Callers[Callee].push_back(F);
    });
}

static const void *keyOf(const Index &All, const Function &F) {
  const void *Class = All.classOf(F);
  return Class ? Class : &F;
}

Writers::Neighbour &Writers::around(const Function &F) {
  auto At = Neighbours.find(keyOf(All, F));
  if (At != Neighbours.end())
    return At->second;
  const Class *C = All.classOf(F);
  return Neighbours
      .try_emplace(keyOf(All, F), C ? buildClassGraph(All, *C)
                                    : buildFunctionGraph(All.Code, &F))
      .first->second;
}

bool Writers::attends(const Function &F, const WrappedCache &Cache) {
  const Class *C = All.classOf(F);
  if (C ? llvm::none_of(
              All.methods(*C),
              [&](const Function *Method) { return All.holdsWanted(*Method); })
        : !All.holdsWanted(F))
    return false;
  Neighbour &Own = around(F);
  if (!Own.Sites) {
    Own.Sites.emplace();
    for (const Match &M : matchAttention(Own.G).Found)
      Own.Sites->push_back(commonFrame(M.Way));
  }
  return llvm::any_of(*Own.Sites, [&](const Frame *In) {
    while (!In->Object && !Cache.Methods.contains(In->Code))
      In = In->Caller;
    return keyOf(All, *In->Code) == keyOf(All, F);
  });
}

static bool isInModule(const Index &All, const WrappedCache &Cache,
                       const Function &F) {
  return llvm::is_contained(All.withBases(*Cache.Module), All.ownerOf(F));
}

void Writers::wantCallers(const Function &F) {
  Wanted.insert(
      {Lead::Wants::Callers, F.Decl.Name, F.Decl.Class, F.Decl.Id.DeclaredIn});
}

static std::string unqualifiedHolder(const Node &Field) {
  return Field.Holder.substr(Field.Holder.rfind(':') + 1);
}

std::vector<const Function *> Writers::findSuspects(const WrappedCache &Cache) {
  llvm::SetVector<const Function *> Reached;
  for (const Node *Field : Cache.Fields)
    for (auto [F, Mention] : Mentions.lookup(Field->Name))
      if (isSameField(*Field, *Mention)) {
        Reached.insert(F);
        Wanted.insert({Lead::Wants::Callers, Field->Name,
                       unqualifiedHolder(*Field), F->Decl.Id.DeclaredIn});
      }
  if (Cache.IsWithCallers)
    for (const Function *Method : All.methods(*Cache.Module))
      if (!Method->IsConstructor) {
        wantCallers(*Method);
        Reached.set_union(Callers.lookup(Method));
      }

  std::vector<const Function *> Suspects;
  for (size_t I = 0; I < Reached.size(); ++I) {
    const Function &F = *Reached[I];
    if (isInModule(All, Cache, F) || attends(F, Cache))
      continue;
    wantCallers(F);
    Reached.set_union(Callers.lookup(&F));
    // The methods of a cache class are judged by what they are given.
    if (llvm::none_of(Cache.Fields, [&](const Node *Field) {
          return !F.Decl.IsModuleMethod && !F.Decl.Class.empty() &&
                 F.Decl.Class == unqualifiedHolder(*Field);
        }))
      Suspects.push_back(&F);
  }
  return Suspects;
}

/// Counts passes in one neighbour's graph, where less is known of its inputs.
class Writers::Check {
public:
  Check(Writers &Outer, const WrappedCache &Cache, const Neighbour &In)
      : Outer(Outer), Cache(Cache), In(In) {}

  std::optional<OtherWriter> run();

private:
  struct Passes {
    /// Where tokens that have not passed are made or stored.
    const Value *Never = nullptr;
    const Value *Twice = nullptr;
    bool Once = false;
    /// From outside: the past if it is passed on, but new if it is stored.
    bool IsGiven = false;
  };

  void findAssignments();
  bool isInside(const Value &V) const;
  bool isAssigned(const Value &V) const {
    return isTensor(V.Kind) && Assigned.contains(expressionOf(V)) &&
           !isInside(V);
  }
  bool isServed(const Value &V) const;
  Passes atLeaf(const Value &V) const;
  Passes count(const Value &V) const;
  std::optional<OtherWriter> report(const Value &At, bool PassesTwice) const;

  Writers &Outer;
  const WrappedCache &Cache;
  const Neighbour &In;
  llvm::DenseMap<const Value *, Passes> Counts;
  /// The expressions that are assigned to what may be the cache.
  llvm::DenseSet<const Node *> Assigned;
};

void Writers::Check::findAssignments() {
  llvm::SmallPtrSet<const Function *, 16> Seen;
  for (const Frame &Call : In.G.Frames) {
    // A struct that is made from parameters is the past, handed on.
    if (Call.Code->IsConstructor || !Seen.insert(Call.Code).second)
      continue;
    auto IsCache = [&](const Node &Target) {
      if (Target.Kind == Node::Field)
        return llvm::any_of(Cache.Fields, [&](const Node *Field) {
          return isSameField(*Field, Target);
        });
      return Cache.IsWithCallers && Target.Kind == Node::Variable &&
             llvm::is_contained(Call.Code->Outputs, Target.Number);
    };
    Call.Code->forEachNode([&](const Node &N) {
      if (N.Kind != Node::Assign)
        return;
      const Node *Target = &N.Children[0];
      while (Target->Kind == Node::Element)
        Target = &Target->Children[0];
      if (IsCache(*Target))
        Assigned.insert(&N.Children[1]);
    });
  }
}

bool Writers::Check::isInside(const Value &V) const {
  for (const Frame *F = V.In; F; F = F->Caller)
    if (Cache.Methods.contains(F->Code))
      return true;
  return false;
}

/// By the quantizers of another module.
bool Writers::Check::isServed(const Value &V) const {
  if (isInside(V))
    return false;
  for (const Frame *F = V.In; F && F->Caller; F = F->Caller)
    if (F->Code->Class && !isInModule(Outer.All, Cache, *F->Code) &&
        Outer.attends(*F->Code, Cache))
      return true;
  return false;
}

Writers::Check::Passes Writers::Check::atLeaf(const Value &V) const {
  if (isBlank(V))
    return {};
  // A submodule that was too deep to follow may be this very one.
  if (isMember(V) || (V.Kind == Op::Opaque && V.Syntax->Kind == Node::Call))
    return {.Once = true};
  if (V.Kind == Op::Input)
    return {.IsGiven = !Outer.Callers.contains(V.In->Code)};
  if (V.Kind == Op::Factory || has(V.Kind, trait::Unseen))
    return {.IsGiven =
                V.Inputs.empty() || !Counts.lookup(V.Inputs.back()).Once};
  return {.Never = &V};
}

Writers::Check::Passes Writers::Check::count(const Value &V) const {
  if (isServed(V))
    return {.Once = true};
  ValueList Sources = tokenSources(V);
  Passes Sum = Sources.empty() ? atLeaf(V) : Passes();
  bool Stores = joinsTokens(V) && !isInside(V);
  for (const Value *Source : Sources) {
    Passes Part = Counts.lookup(Source);
    if (Stores && Source == Sources.back() &&
        (Part.Never || std::exchange(Part.IsGiven, false)))
      Part.Never =
          V.Kind == Op::Write && Source->Kind == Op::Write ? Part.Never : &V;
    Sum.Never = Sum.Never ? Sum.Never : Part.Never;
    Sum.Twice = Sum.Twice ? Sum.Twice : Part.Twice;
    Sum.Once |= Part.Once;
    Sum.IsGiven |= Part.IsGiven;
  }
  if (isAssigned(V) && std::exchange(Sum.IsGiven, false) && !Sum.Once &&
      !Sum.Never)
    Sum.Never = &V;
  if (Sum.Never && !report(*Sum.Never, false))
    Sum.Never = nullptr;
  if (!isTensor(V.Kind) || !Cache.Wrapped.contains(expressionOf(V)))
    return Sum;
  // A member of the caller's may hold new tokens just as well.
  bool WasWrapped = llvm::any_of(upstream(Sources), [&](const Value *Earlier) {
    return Earlier->Kind == Op::Concat && isInside(*Earlier) &&
           Counts.lookup(Earlier).Once && Earlier->In->Path == V.In->Path;
  });
  return {.Twice = WasWrapped ? &V : Sum.Twice, .Once = true};
}

/// None if the user has turned that statement off.
std::optional<OtherWriter> Writers::Check::report(const Value &At,
                                                  bool PassesTwice) const {
  const Node *Step = At.Syntax;
  for (const Frame *F = At.In;; Step = F->Call, F = F->Caller) {
    if (Outer.All.Code.isSuppressed(*F->Code->File, Step->Offset))
      return std::nullopt;
    if (!F->Caller)
      return OtherWriter{F->place(*Step), PassesTwice};
  }
}

std::optional<OtherWriter> Writers::Check::run() {
  ValueList Ends;
  for (const Value &V : In.G.Values)
    for (unsigned Side = 0; Side < 3 && contains(AttentionOps, V.Kind); ++Side)
      if (Cache.Products.contains({V.Syntax, Side}) && isInside(V))
        Ends.push_back(V.input(Side));
  // Where the products are out of sight, any object of the class may be the
  // cache.
  if (Ends.empty())
    for (const Kept &Left : In.G.Left)
      if (Left.Field && llvm::any_of(Cache.Fields, [&](const Node *Field) {
            return isSameField(*Field, *Left.Field);
          }))
        Ends.push_back(Left.Contents);
  findAssignments();

  // A write to one element of a list need not show in the next that is read.
  ValueSet Read = CacheFlow(In.Left, Ends).All;
  for (const Value &V : In.G.Values)
    if (V.Kind == Op::Write && !Read.contains(&V) && joinsTokens(V) &&
        llvm::any_of(upstream(V.input(0)), [&](const Value *Base) {
          return Base->Kind == Op::Factory && Read.contains(Base);
        }))
      Ends.push_back(&V);

  CacheFlow Flow(In.Left, Ends);
  for (const Value *V : Flow.All) {
    Counts[V] = count(*V);
    llvm::append_range(Ends, In.Left.keptIn(*V));
  }
  for (const Value *End : Ends) {
    Passes Sum = Counts.lookup(End);
    if (const Value *At = Sum.Twice ? Sum.Twice : Sum.Never)
      if (std::optional<OtherWriter> Found = report(*At, At == Sum.Twice))
        return Found;
  }
  return std::nullopt;
}

std::optional<OtherWriter> Writers::find(const WrappedCache &Cache) {
  index();
  llvm::DenseSet<const Neighbour *> Checked;
  for (const Function *F : findSuspects(Cache))
    if (const Neighbour &In = around(*F); Checked.insert(&In).second)
      if (std::optional<OtherWriter> Found = Check(*this, Cache, In).run())
        return Found;
  return std::nullopt;
}

} // namespace attnquant
