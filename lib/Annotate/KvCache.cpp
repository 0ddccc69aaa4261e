#include "Annotate/KvCache.h"

#include "Annotate/Audit.h"
#include "Annotate/Pack.h"
#include "Base/Known.h"
#include "Match/Upstream.h"
#include "Place/Entries.h"

#include "llvm/ADT/IntEqClasses.h"

#include <fmt/format.h>

using llvm::ArrayRef;

namespace attnquant {

namespace finding {
constexpr FindingKind KvCache{
    "kv-cache", Severity::Remark,
    "to round each token once, revert and run with --kv-at=cache; to store its "
    "codes too, with --pack"};
constexpr FindingKind KvAtProduct{
    "kv-at-product", Severity::Remark,
    "to quantize at the cache, revert and wrap the new tokens by hand"};
constexpr FindingKind KvAtChanged{
    "kv-at-changed", Severity::Error,
    "run with --revert first, or keep the earlier option"};
constexpr FindingKind OtherWriter{
    "other-writer", Severity::Remark,
    "if that is meant, put `// attnquant: off` on the statement"};
} // namespace finding

namespace {

constexpr std::array<Role, 2> CachedRoles = {Key, Val};

/// The runs of one site: all that have its products and its wrap of q.
struct SiteRuns {
  std::vector<Proposal *> Runs;
  /// By role. Whatever its k and v come from.
  std::array<std::optional<CacheFlow>, 3> Flows;

  ValueList operands(Role R) const {
    return ValueList(llvm::map_range(Runs, [&](const Proposal *P) {
      return &P->Attention->Operands[R].value();
    }));
  }
  const CacheFlow &flow(Role R) const { return known(Flows[R]); }
  bool hasCache() const { return flow(Key).hasCache() || flow(Val).hasCache(); }
};

/// A place that the user can see; joins and parameters have none.
void addNote(Finding &F, const Value *At, std::string Message) {
  while (At && isAlias(At->Kind) && At->Syntax->Offset == 0)
    At = At->input(0);
  if (At && At->In && At->Syntax->Offset != 0)
    F.Notes.push_back({At->place(), std::move(Message)});
}

Finding describeFallback(const Proposal &P, Role R, const Doubt &Problem) {
  Finding Remark{finding::KvAtProduct, P.Report.Score,
                 fmt::format("k and v are wrapped at the product; for {}, {}",
                             roleName(R), Problem.Why)};
  addNote(Remark, Problem.At, "the walk upstream ends here");
  return Remark;
}

bool isNew(const Proposal &P) {
  return !P.Operands[Key].IsPresent && !P.Operands[Val].IsPresent;
}

/// A computation between some cache and the operand.
std::optional<Doubt> findComputation(const Storage &Left,
                                     const CacheFlow &Flow) {
  for (const Value *V : Flow.All)
    if (takesValues(V->Kind) && tokenSources(*V).empty() &&
        !Flow.Stored.contains(V) && findCacheBehind(Left, Flow, *V))
      return Doubt{"it is computed from the cache, not just read", V};
  return std::nullopt;
}

/// The signs of a cache whose writes are out of sight.
std::optional<Doubt> findUnseenCache(const Storage &Left, const SiteRuns &Site,
                                     Role R) {
  const CacheFlow &Flow = Site.flow(R);
  if (Flow.Unreturned)
    return Doubt{
        "the caller gives a past, but does not get the new tokens back",
        Flow.Unreturned};
  ValueSet Queries = upstream(Site.operands(Query));
  for (const Value *V : Flow.All) {
    auto IsAlike = [&](const Value *Q) {
      return Q->Kind == V->Kind &&
             (isMember(*V) ? Q->Object == V->Object
                           : Q->Syntax->Name == V->Syntax->Name);
    };
    if (llvm::any_of(Queries, IsAlike))
      continue;
    const Declaration *Callee = V->Syntax->Callee.get();
    // One call gives both k and v, or it is a getter.
    if (V->Kind == Op::External && !(Callee && Callee->IsModuleMethod) &&
        (llvm::any_of(Site.flow(R == Key ? Val : Key).All, IsAlike) ||
         llvm::none_of(V->Syntax->Children, std::mem_fn(&Node::mayBeTensor))))
      return Doubt{"it comes from '" + V->Syntax->Name +
                       "', whose definition is not in this run",
                   V};
    if (isMember(*V) && llvm::none_of(Flow.All, [](const Value *Cat) {
          return Cat->Kind == Op::Concat && Cat->isActivation();
        }))
      return Doubt{"the module reads '" + V->Syntax->Name +
                       "', but does not write it",
                   V};
  }
  return findComputation(Left, Flow);
}

/// Sites that share tokens are placed together, or one would round what
/// another has rounded.
class CacheGroup {
public:
  CacheGroup(Subject &S, const Storage &Left, ArrayRef<const SiteRuns *> Sites)
      : S(S), Left(Left), Sites(Sites), Keys(gather(Key)), Values(gather(Val)) {
  }

  void place(const Consumers &Taken, const Placer &AtProducts);

private:
  CachedOperand gather(Role R) const;
  const CachedOperand &operand(Role R) const {
    return R == Key ? Keys : Values;
  }
  Proposal &firstCached() const;
  std::optional<Member> addedMember(const Value &Call) const;
  /// A present call whose member says that it is at the cache; or at the
  /// product.
  const Value *findAdded(bool AtCache) const;
  std::optional<Doubt> choose(Role R, const Consumers &Taken,
                              const Placer &AtProducts);
  std::optional<OtherWriter> findOtherWriter() const;
  bool wasUnplaceable() const;
  Wraps wrapsOf(const SiteRuns &Site, Role R) const;
  void keepPresentWraps() const;
  void adopt();
  void report(Finding F) const {
    firstCached().Findings.push_back(std::move(F));
  }

  Subject &S;
  const Storage &Left;
  ArrayRef<const SiteRuns *> Sites;
  CachedOperand Keys, Values;
  std::array<Entries, 3> Chosen;
};

CachedOperand CacheGroup::gather(Role R) const {
  std::vector<const Use *> Uses;
  for (const SiteRuns *Site : Sites)
    for (const Proposal *P : Site->Runs)
      Uses.push_back(&P->Attention->Operands[R]);
  return {Left, R, std::move(Uses)};
}

Proposal &CacheGroup::firstCached() const {
  return *(*llvm::find_if(Sites, std::mem_fn(&SiteRuns::hasCache)))
              ->Runs.front();
}

std::optional<Member> CacheGroup::addedMember(const Value &Call) const {
  const Class *Here = S.All.ownerOf(*Call.In->Code);
  return Here ? S.AddedMember(*Here, Call.Syntax->Children[0].Name)
              : std::nullopt;
}

const Value *CacheGroup::findAdded(bool AtCache) const {
  for (Role R : CachedRoles)
    for (bool OverPast : {false, true})
      for (const Value *Call : operand(R).present(OverPast))
        if (std::optional<Member> Added = addedMember(*Call);
            Added && (AtCache ? !Added->Argument.empty()
                              : Added->Argument.empty() && OverPast))
          return Call;
  return nullptr;
}

std::optional<Doubt> CacheGroup::choose(Role R, const Consumers &Taken,
                                        const Placer &AtProducts) {
  const CachedOperand &Own = operand(R);
  if (Own.Flow.IsCut)
    return Doubt{"its way through the cache is too long to follow"};
  if (std::optional<Doubt> Problem = findComputation(Left, Own.Flow))
    return Problem;
  if (!Own.Flow.hasCache())
    return Doubt{"no write to a cache leads to it", Own.Flow.Unreturned};
  if (Own.Ways.Problem)
    return Own.Ways.Problem;
  if (Own.Flow.Unreturned)
    return Doubt{
        "the caller gives a past, but does not get the new tokens back",
        Own.Flow.Unreturned};
  // A recipe may rotate q and k as a pair, which needs them side by side.
  const Value *Owner = firstCached().Operands[R].In->Object;
  for (const SiteRuns *Site : Sites)
    if (const Proposal &P = *Site->Runs.front();
        P.Operands[Query].In->Object != Owner)
      return Doubt{"a product lies in another object", P.Attention->Way.Score};
  std::variant<Entries, Doubt> Found = chooseEntries(
      {S.G, Taken, AtProducts, Own, operand(R == Key ? Val : Key), Owner});
  if (auto *Problem = std::get_if<Doubt>(&Found))
    return *Problem;
  Chosen[R] = std::move(std::get<Entries>(Found));
  if (Chosen[R].empty() && Own.present(/*OverPast=*/false).empty())
    return Doubt{"no write of new tokens leads to it"};
  return std::nullopt;
}

std::optional<OtherWriter> CacheGroup::findOtherWriter() const {
  WrappedCache Cache{S.Root, {}, {}, {}, {}};
  llvm::SetVector<const Node *> Fields;
  for (Role R : CachedRoles) {
    const CachedOperand &Own = operand(R);
    for (const Use *U : Own.Uses)
      if (Own.Flow.holdsPast(U->value()))
        Cache.Products.emplace(U->Product->Syntax, U->Side);
    for (const Node *Written : llvm::make_first_range(Chosen[R]))
      Cache.Wrapped.insert(Written);
    for (const Value *Call : Own.present(/*OverPast=*/false))
      Cache.Wrapped.insert(Call->Syntax);
    for (const Value *V : Own.Flow.All) {
      if (V->In)
        Cache.Methods.insert(V->In->root()->Code);
      Cache.IsWithCallers |= !isMember(*V) && Own.Flow.Stored.contains(V);
      if (isMember(*V) && Own.Flow.Stored.contains(V))
        Fields.insert(V->Syntax);
      else if (Own.Flow.holdsPast(*V))
        Fields.set_union(Left.fieldsWith(*V));
    }
  }
  Cache.Fields.assign(Fields.begin(), Fields.end());
  Cache.IsWithCallers |= Fields.empty();
  return S.Outside.find(Cache);
}

/// Whether --kv-at=cache in version 0.1 may have left these at the product. It
/// needed a join, and stopped at a scale, zeros, a stack or a single token.
bool CacheGroup::wasUnplaceable() const {
  bool HasJoin = false;
  for (Role R : CachedRoles)
    for (const Value *V : operand(R).Flow.All) {
      if (!operand(R).Flow.holdsPast(*V))
        continue;
      HasJoin |= joinsTokens(*V);
      if ((movedInput(*V) && !isMove(V->Kind)) || V->Kind == Op::Stack ||
          V->Kind == Op::Select ||
          (V->Kind == Op::Concat && isBlank(*tokenSources(*V).back())))
        return true;
    }
  return !HasJoin;
}

/// Empty for a site that only has the new tokens, and keeps its wrap at the
/// product.
Wraps CacheGroup::wrapsOf(const SiteRuns &Site, Role R) const {
  const CachedOperand &Own = operand(R);
  Wraps Found;
  auto Add = [&](const Wrap &W) {
    if (llvm::none_of(Found, [&](const Wrap &Other) {
          return Other.position() == W.position();
        }))
      Found.push_back(W);
  };
  for (const Value *V : Own.behind(Left, Site.operands(R)))
    if (isOperandQuantizer(*V))
      Add(describePresent(*V));
    else if (const auto *At = Chosen[R].find(expressionOf(*V));
             At != Chosen[R].end())
      Add(At->second);
  return Found;
}

/// A new wrap at the product would round their tokens a second time.
void CacheGroup::keepPresentWraps() const {
  for (Role R : CachedRoles) {
    ValueList Calls = operand(R).present(/*OverPast=*/false);
    for (const SiteRuns *Site : Sites)
      for (Proposal *P : Site->Runs)
        if (Wrap &W = P->Operands[R];
            !W.IsPresent && !Calls.empty() && Site->hasCache()) {
          Wrap Present = describePresent(*Calls.front());
          Present.When = W.When;
          Present.Role = W.Role;
          Present.Needs = W.Needs;
          W = std::move(Present);
        }
  }
}

void CacheGroup::adopt() {
  llvm::StringRef Argument = S.Options.Pack ? PackedArgument : CacheArgument;
  for (const SiteRuns *Site : Sites) {
    std::array<Wraps, 3> AtCache = {
        {{}, wrapsOf(*Site, Key), wrapsOf(*Site, Val)}};
    for (Proposal *P : Site->Runs) {
      Wraps Operands = {P->Operands[Query]};
      for (Role R : CachedRoles) {
        if (AtCache[R].empty())
          Operands.push_back(P->Operands[R]);
        for (Wrap W : AtCache[R]) {
          W.When = P->Operands[R].When;
          W.Role = roleName(R);
          W.Needs = {.Name = memberName(R), .Argument = Argument.str()};
          Operands.push_back(std::move(W));
        }
      }
      P->Operands = std::move(Operands);
    }
    for (Role R : CachedRoles)
      if (S.Options.Pack)
        addBuffers(S, operand(R).behind(Left, Site->operands(R)),
                   Site->operands(R), *Site->Runs.front());
  }
  for (Role R : CachedRoles)
    for (const Value *Call : operand(R).present(/*OverPast=*/false)) {
      if (hasRole(*Call, R))
        S.CacheLayouts[Call] = operand(R).Ways.Stops.at(Call).Possible;
      if (std::optional<Member> Added = addedMember(*Call);
          Added && S.Options.Pack && Added->Argument == CacheArgument)
        firstCached().Packed.Upgrades.emplace_back(
            S.All.ownerOf(*Call->In->Code), Added->Name);
      else if (Added && S.Options.Pack && Added->Argument.empty())
        report(describeUnpacked(Call->place(),
                                "an earlier run gave its quantizer no "
                                "placement, which --revert undoes"));
    }
}

void CacheGroup::place(const Consumers &Taken, const Placer &AtProducts) {
  const Value *AtCache = findAdded(/*AtCache=*/true),
              *AtProduct = findAdded(/*AtCache=*/false);
  bool WasPacked =
      AtCache && known(addedMember(*AtCache)).Argument == PackedArgument;
  if (AtCache && (!S.Options.KvAtCache || (WasPacked && !S.Options.Pack)))
    return report({finding::KvAtChanged, AtCache->place(),
                   fmt::format("this code was rewritten with {}",
                               WasPacked ? "--pack" : "--kv-at=cache")});

  const Value *ByHand = nullptr;
  for (Role R : CachedRoles)
    for (bool OverPast : {false, true})
      for (const Value *Call : operand(R).present(OverPast))
        if (!addedMember(*Call))
          ByHand = Call;
  if (ByHand) {
    if (S.Options.Pack && !ByHand->In->Code->File->text().contains("kPacked"))
      report(describeUnpacked(ByHand->place(),
                              "its quantizers were written by hand"));
    return keepPresentWraps();
  }

  std::optional<Finding> Fallback;
  for (Role R : CachedRoles)
    if (std::optional<Doubt> Problem =
            Fallback ? std::nullopt : choose(R, Taken, AtProducts))
      Fallback = describeFallback(firstCached(), R, *Problem);
  if (!S.Options.KvAtCache) {
    if (!Fallback && isNew(firstCached())) {
      const Wrap &Entry = Chosen[Key].front().second;
      report({finding::KvCache,
              firstCached().Report.Score,
              "k comes from a cache, so its whole history is rounded again at "
              "every step",
              {{Entry.In->place(*Entry.Call), "new tokens enter it here"}}});
    }
    return;
  }

  std::optional<OtherWriter> Writer =
      Fallback ? std::nullopt : findOtherWriter();
  // Only tokens that join packed ones are encoded.
  bool EncodesFloats =
      S.Options.Pack && llvm::any_of(Keys.Flow.All, [&](const Value *V) {
        return joinsTokens(*V) && Keys.Flow.holdsPast(*V);
      });
  if (Writer && (Writer->PassesTwice || !EncodesFloats)) {
    Fallback = describeFallback(
        firstCached(), Key,
        {Writer->PassesTwice
             ? "the caller passes the past where new tokens were expected"
             : "other code stores tokens in the cache too"});
    Fallback->Notes = {{Writer->Where, "that is here"}};
  }
  bool IsOverPast = llvm::any_of(CachedRoles, [&](Role R) {
    return !operand(R).present(/*OverPast=*/true).empty();
  });
  if (AtProduct && !Fallback && !AtCache && !Writer && !wasUnplaceable())
    return report({finding::KvAtChanged, AtProduct->place(),
                   "this code was rewritten with --kv-at=product"});
  if (AtCache && !AtProduct && (Fallback || IsOverPast)) {
    Finding Stale = describeMismatch(
        AtCache->place(),
        IsOverPast ? "the whole past passes this quantizer at every step"
                   : "this no longer fits the cache: " +
                         llvm::StringRef(known(Fallback).Message)
                             .split("; ")
                             .second.str());
    if (Fallback)
      Stale.Notes = Fallback->Notes;
    keepPresentWraps();
    return report(std::move(Stale));
  }
  if (Fallback && (isNew(firstCached()) || S.Options.Pack))
    return report(*Fallback);
  if (IsOverPast && S.Options.Pack)
    return report(describeFallback(
        firstCached(), Key,
        {"an earlier run left it there; --revert lets this one move it"}));
  if (Fallback || IsOverPast)
    return;
  if (Writer)
    report({finding::OtherWriter,
            Writer->Where,
            "this stores tokens in a packed cache without passing its "
            "quantizers: they are encoded, but calibration does not see them",
            {{firstCached().Report.Score, "the cache is read here"}}});
  adopt();
}

/// The attention of another object or function has no sight of a cache that is
/// kept for it here.
void remarkOnOuterCache(Subject &S, const Storage &Left, const Match &M) {
  const Frame *Inner = commonFrame(M.Way);
  while (!Inner->Object &&
         (Inner->Closure || S.Claimed.contains(*Inner->Code, *M.Way.Context)))
    Inner = Inner->Caller;
  if (!Inner->Caller || !S.owns(Inner->Caller) ||
      S.All.Code.isSuppressed(*Inner->Caller->Code->File, Inner->Call->Offset))
    return;
  // From here, the other object's layers may be unknown, and so the roles.
  const Value *Values = M.Problem ? &M.Way.values() : &M.Operands[Val].value();
  CacheFlow Flow(Left, Values);
  auto IsMadeInside = [&](const Value *V) {
    bool Makes = joinsTokens(*V) || (tokenSources(*V).empty() && !isBlank(*V));
    for (const Frame *In = V->In; Makes && In; In = In->Caller)
      if (Inner->Object ? In->Object == Inner->Object : In->Code == Inner->Code)
        return true;
    return false;
  };
  if (Flow.holdsPast(*Values) && llvm::none_of(Flow.All, IsMadeInside))
    S.Findings.push_back(
        {finding::KvAtProduct,
         Inner->Caller->place(*Inner->Call),
         "k and v are wrapped at the product; the cache is kept here, but the "
         "quantizers belong to what is called",
         {{M.Way.Score->place(), "the product is here"}}});
}

std::vector<SiteRuns> collectSites(Subject &S, const Storage &Left) {
  std::vector<SiteRuns> Sites;
  std::map<std::tuple<Wrap::Position, const Node *, const Node *>, size_t>
      Known;
  for (Proposal &P : S.Sites) {
    // A site that was accepted as the user wrapped it has no known axes.
    if (!P.Attention || P.Operands.empty() ||
        P.Attention->Operands[Key].Layout.empty())
      continue;
    const Flow &Way = P.Attention->Way;
    auto [At, IsNew] = Known.try_emplace(
        {P.Operands[Query].position(), Way.Score->Syntax, Way.Context->Syntax},
        Sites.size());
    (IsNew ? Sites.emplace_back() : Sites[At->second]).Runs.push_back(&P);
  }
  for (SiteRuns &Site : Sites)
    for (Role R : CachedRoles)
      Site.Flows[R].emplace(Left, Site.operands(R));
  return Sites;
}

bool shareQuantizers(const Subject &S, const Proposal &A, const Proposal &B) {
  const Wrap &One = A.Operands[Query], &Other = B.Operands[Query];
  return One.In->Object == Other.In->Object &&
         (areExclusive(One.When, Other.When) ||
          (S.Options.Pack && areAlternatives(S, *A.Attention, *B.Attention)));
}

/// For a site that has no cache in sight.
void lookForUnseenCache(Subject &S, const Storage &Left, const SiteRuns &Site) {
  // Keys that come ready made may be from a caller's cache.
  for (const Value *V : Site.flow(Key).All)
    if (V->Kind == Op::Input && V->In && V->isActivation())
      S.Outside.wantCallers(*V->In->root()->Code);
  Proposal &P = *Site.Runs.front();
  if (!S.Options.Pack && !isNew(P))
    return;
  for (Role R : CachedRoles)
    if (std::optional<Doubt> Unseen = findUnseenCache(Left, Site, R))
      return P.Findings.push_back(describeFallback(P, R, *Unseen));
}

std::vector<std::vector<const SiteRuns *>>
groupSites(const Subject &S, ArrayRef<SiteRuns> Sites) {
  llvm::IntEqClasses Joined(Sites.size());
  llvm::DenseMap<const Value *, unsigned> FirstSite;
  for (auto [Index, Site] : llvm::enumerate(Sites))
    for (Role R : CachedRoles)
      for (const Value *V : Site.flow(R).All)
        Joined.join(FirstSite.try_emplace(V, Index).first->second, Index);
  // So are those that will share their quantizers.
  for (auto [Index, Site] : llvm::enumerate(Sites))
    if (S.Options.KvAtCache && Site.hasCache())
      for (auto [OtherIndex, Other] : llvm::enumerate(Sites))
        if (!Other.hasCache() &&
            shareQuantizers(S, *Site.Runs.front(), *Other.Runs.front()))
          Joined.join(Index, OtherIndex);
  Joined.compress();
  std::vector<std::vector<const SiteRuns *>> Groups(Joined.getNumClasses());
  for (auto [Index, Site] : llvm::enumerate(Sites))
    Groups[Joined[Index]].push_back(&Site);
  return Groups;
}

} // namespace

void placeKeysAndValues(Subject &S, const Placer &AtProducts) {
  Storage Left(S.G);
  std::vector<SiteRuns> Sites = collectSites(S, Left);
  llvm::DenseSet<const Proposal *> Cached;
  std::optional<Consumers> Taken;
  for (const std::vector<const SiteRuns *> &Group : groupSites(S, Sites)) {
    if (llvm::any_of(Group, std::mem_fn(&SiteRuns::hasCache))) {
      CacheGroup(S, Left, Group)
          .place(Taken ? *Taken : Taken.emplace(S.G), AtProducts);
      for (const SiteRuns *Site : Group)
        Cached.insert(Site->Runs.begin(), Site->Runs.end());
    } else if (S.Options.KvAtCache) {
      for (const SiteRuns *Site : Group)
        lookForUnseenCache(S, Left, *Site);
    }
  }
  llvm::DenseSet<const Match *> Own;
  for (const Proposal &P : S.Sites)
    if (!P.Report.Reason ||
        P.Report.Reason->Kind != finding::HelperChangesOperand)
      Own.insert(P.Attention);
  for (const Match &M : S.Attention.Found)
    if (S.Options.KvAtCache && !Own.contains(&M) &&
        !(M.Problem && S.owns(M.Way)))
      remarkOnOuterCache(S, Left, M);
  joinOverloads(S, Cached);
}

} // namespace attnquant
