#include "Plan/Sites.h"

#include "Annotate/Annotator.h"
#include "Base/Known.h"
#include "Edit/Additions.h"
#include "Graph/Build.h"
#include "Match/Upstream.h"
#include "Place/Describe.h"
#include "Place/Hazards.h"

#include <fmt/format.h>

namespace attnquant {

namespace finding {
constexpr FindingKind HelperHoldsQuantizers{
    HelperChangesOperand.Id, Severity::Remark,
    "give attnquant::free_quantizers() as the model, and each layer an "
    "attnquant::Scope; or make the helper a method"};
} // namespace finding

void FoundSite::skip(Finding Reason) {
  Report.Status = SiteStatus::Skipped;
  Report.Reason = std::move(Reason);
  for (Operand &O : Report.Operands)
    O.Quantizer.clear();
  Runs.clear();
}

std::optional<Finding> Exclusions::check(const Class *Owner,
                                         const SourceFile &File,
                                         unsigned Offset) const {
  const char *By = nullptr;
  if (Code.isSuppressed(File, Offset) ||
      (Owner && Code.isSuppressed(*Owner->File, Owner->Bytes.Begin)))
    By = "`attnquant: off`";
  else if (!Options.IsSelected(Owner ? Owner->QualifiedName : ""))
    By = "--class or --exclude-class";
  else if (Options.IsExcluded(File.path()))
    By = "--exclude";
  if (!By)
    return std::nullopt;
  return Finding{finding::Suppressed, File.place(Offset),
                 fmt::format("left alone because of {}", By)};
}

namespace {

constexpr unsigned SinceFreeFunctions = 2;

/// The report names classes alone.
std::string reportedName(const Class &Owner) {
  return Owner.Body ? "" : Owner.QualifiedName;
}

class SiteFinder {
public:
  SiteFinder(const Index &All, const PlanOptions &Options, Leads &Wanted)
      : All(All), Options(Options), Wanted(Wanted), Excluded(All.Code, Options),
        Annotators(chooseAnnotators(Options.Ops)), Outside(All) {}

  void searchClass(const Class &C);
  /// After all the classes, whose helpers have no sites of their own.
  void searchFunctions();
  FoundSites finish();

private:
  void search(Graph &G, const Class *Root);
  void addSite(Proposal P, const Class *Root, const Hazards &Unsafe);
  void addRetired(Wraps Operands);
  void chooseOwners(Wraps &Operands) const;
  void addKernels(const Subject &S);
  void addUnfollowed(const Subject &S);
  void claimHelpers(const Subject &S, size_t FirstSite);
  void dropServedByHelpers();
  std::optional<Finding> exclusion(const Class *Owner, const Value &V) const;

  const Index &All;
  const PlanOptions &Options;
  Leads &Wanted;
  Exclusions Excluded;
  std::vector<const Annotator *> Annotators;
  Writers Outside;

  FoundSites Result;
  std::vector<FoundSite> Retired;
  std::map<const Class *, llvm::StringMap<Member>> AddedMembers;
  /// Owner, score, context, and the wrapped operands or the finding's place.
  std::map<std::tuple<const Class *, Spot, Spot, std::vector<Place>>, size_t>
      Known;
  Claims Claimed;
  /// The functions that hold the quantizers of a site.
  Claims Holding;
  /// By site, its context product. Its arguments cannot be wrapped, but a
  /// helper may serve instead.
  std::map<size_t, const Value *> LeftToHelpers;
  std::set<Spot> Explained, Kernels, Refused;

  std::vector<std::pair<Flow, Finding>> NearMisses;
};

std::optional<Finding> SiteFinder::exclusion(const Class *Owner,
                                             const Value &V) const {
  // The comment may be on the product, or on a call that leads to it. A helper
  // in an excluded file is not edited, so it is no reason to stop.
  const Node *At = V.Syntax;
  for (const Frame *In = V.In; In; At = In->Call, In = In->Caller) {
    const SourceFile &File = *In->Code->File;
    if (In->Object || All.Code.isSuppressed(File, At->Offset))
      if (std::optional<Finding> Reason =
              Excluded.check(Owner, File, At->Offset))
        return Reason;
  }
  return std::nullopt;
}

/// The members go in the class that all of an object's wrapping methods see.
void SiteFinder::chooseOwners(Wraps &Operands) const {
  for (Wrap &W : Operands) {
    W.Owner = W.IsStatic     ? All.bodyOf(*W.In->Code)
              : W.In->Object ? All.ownerOf(*W.In->Code)
                             : nullptr;
    for (const Wrap &Other : Operands)
      if (const Class *C = All.classOf(*Other.In->Code);
          W.Owner && Other.In->Object == W.In->Object &&
          llvm::is_contained(All.bases(*W.Owner), C))
        W.Owner = C;
  }
}

void SiteFinder::addRetired(Wraps Operands) {
  chooseOwners(Operands);
  const Wrap &First = Operands.front();
  if (llvm::none_of(Operands, std::mem_fn(&Wrap::IsPresent)) &&
      !Excluded.check(First.Owner, *First.In->Code->File, First.Call->Offset))
    Retired.push_back({{}, First.Owner, {std::move(Operands)}, 0, true});
}

void SiteFinder::addSite(Proposal P, const Class *Root, const Hazards &Unsafe) {
  const Value &First = *P.Steps.front(), &Last = *P.Steps.back();
  if (Root->Body) {
    if (P.Attention && Claimed.contains(*Root->Body, Last))
      return;
    // It may give members to a class that makes its scores.
    P.Since += SinceFreeFunctions;
  }
  // What is not quantized in a helper is said once.
  if (!P.Attention && P.Operands.empty() &&
      !Refused.insert(spot(First)).second && Root->Body)
    return;
  if (P.Attention) {
    Explained.insert({spot(First), spot(Last)});
    if (const Value *Obstacle = P.Attention->Way.Obstacle;
        Obstacle && Obstacle->Syntax->Callee)
      Wanted.addDefinition(*Obstacle->Syntax->Callee);
  }

  chooseOwners(P.Operands);
  const Class *Owner = P.Operands.empty() ? nullptr : P.Operands.front().Owner;
  FoundSite New{
      std::move(P.Report), Owner && !Owner->Body ? Owner : Root, {}, P.Since};
  New.Report.Owner = reportedName(*New.Owner);
  if (!P.Operands.empty())
    describeOperands(P.Operands, New.Report);
  if (!P.Packed.empty())
    New.Report.Status = SiteStatus::Rewritten;
  New.Packed = std::move(P.Packed);

  for (const Wrap &W : P.Operands)
    if (!New.Report.Reason)
      New.Report.Reason = Unsafe.check(W);
  if (P.Attention && !P.Operands.empty() && New.Report.Reason) {
    P.Findings.clear();
    if (New.Report.Reason->Kind == finding::CannotWrap && !Root->Body)
      addRetired(P.Operands);
  }

  std::optional<Finding> Reason, Exclusion;
  for (const Value *Step : P.Steps)
    if (!Exclusion)
      Exclusion = exclusion(New.Owner, *Step);
  if (New.Report.Status != SiteStatus::Already)
    Reason = Exclusion ? Exclusion : New.Report.Reason;
  if (!Exclusion)
    llvm::append_range(Result.Findings, P.Findings);

  std::vector<Place> Where;
  for (const Wrap &W : P.Operands)
    Where.push_back(W.In->Code->File->place(W.Bytes.Begin));
  if (Where.empty())
    Where.push_back(known(Reason).Where);
  auto [At, IsNew] = Known.try_emplace(
      {New.Owner, spot(First), spot(Last), Where}, Result.Sites.size());
  if (IsNew)
    Result.Sites.push_back(std::move(New));
  // A module that makes q, k and v is a layer. Static quantizers would serve
  // all such layers, and be out of the model's reach.
  if (P.Attention && Reason && Reason->Kind == finding::HelperChangesOperand &&
      (!Root->mayBeModule() ||
       isProjectedByHelper(P.Attention->Operands[Val].value())))
    LeftToHelpers.emplace(At->second, &Last);
  else if (P.Attention && Root->Body && !Reason)
    Holding.add(*Root->Body, Last);
  FoundSite &Kept = Result.Sites[At->second];
  if (Reason)
    Kept.skip(*Reason);
  else if (!Kept.Report.Reason)
    Kept.Runs.push_back(std::move(P.Operands));
}

void SiteFinder::addKernels(const Subject &S) {
  const Class *Root = S.Root;
  llvm::ArrayRef<Match> Found = S.Attention.Found;
  for (const Value &Call : llvm::reverse(S.G.Values)) {
    if (Call.Kind != Op::External || !S.owns(Call.In))
      continue;
    const Declaration *Callee = Call.Syntax->Callee.get();
    if (Callee && !Callee->IsModuleMethod && !Call.Inputs.empty())
      Wanted.addDefinition(*Callee);

    auto Bypassed =
        llvm::find_if(Found, [&](const Match &M) { return bypasses(Call, M); });
    if ((Bypassed == Found.end() && !looksLikeKernel(Call)) ||
        !Kernels.insert(spot(Call)).second)
      continue;
    // Its operands pass the quantizers, or will: they go around the call of the
    // helper that it stands in.
    auto IsQuantized = [](const Value *V) {
      return findQuantizer(*V) != nullptr;
    };
    if (llvm::count_if(Call.Inputs, IsQuantized) >= 3 ||
        (Bypassed != Found.end() && !Call.In->Object &&
         !commonFrame(Bypassed->Way)->Object))
      continue;
    FoundSite Kernel{
        describeKernel(Call, Bypassed == Found.end() ? nullptr : &*Bypassed),
        Root,
        {}};
    Kernel.Report.Owner = reportedName(*Root);
    if (std::optional<Finding> Reason = exclusion(Root, Call))
      Kernel.skip(*Reason);
    Result.Sites.push_back(std::move(Kernel));
  }
}

void SiteFinder::addUnfollowed(const Subject &S) {
  for (const Value *Call : S.G.Unfollowed) {
    const Declaration *Callee = Call->Syntax->Callee.get();
    bool Matters = !Callee ? All.holdsWanted(*Call->In->Code)
                           : llvm::any_of(All.Code.definitions(Callee->Id),
                                          [&](const Function *F) {
                                            return All.holdsWanted(*F);
                                          });
    if (Matters && S.owns(Call->In) && !exclusion(S.Root, *Call)) {
      Result.Findings.push_back(
          {finding::TooComplex, Call->place(),
           "this call is recursive or nested too deeply to follow, so "
           "attention in it may not be quantized"});
      return;
    }
  }
}

/// A class knows more than its helpers do, also where it finds no attention.
void SiteFinder::claimHelpers(const Subject &S, size_t FirstSite) {
  std::set<Spot> Left;
  for (const auto &[Index, Context] : llvm::make_range(
           LeftToHelpers.lower_bound(FirstSite), LeftToHelpers.end()))
    Left.insert(spot(*Context));
  for (const Match &M : S.Attention.Found)
    if (isHeldByHelper(M))
      Left.insert(spot(*M.Way.Context));
  for (const Value &V : S.G.Values)
    if (contains(AttentionOps, V.Kind) && S.owns(V.In) &&
        !Left.contains(spot(V)))
      Claimed.add(V);
}

void SiteFinder::search(Graph &G, const Class *Root) {
  auto AddedMember = [&](const Class &Here,
                         llvm::StringRef Name) -> std::optional<Member> {
    for (const Class *C : All.withBases(Here)) {
      auto [Own, IsNew] = AddedMembers.try_emplace(C);
      if (IsNew)
        for (const Member &M : findAddedMembers(All, *C))
          Own->second.try_emplace(M.Name, M);
      if (auto Found = Own->second.find(Name); Found != Own->second.end())
        return Found->second;
    }
    return std::nullopt;
  };
  Subject S{All, Options, G, Root, Claimed, AddedMember, Outside, G.Guards};
  for (const Annotator *Chosen : Annotators)
    Chosen->Annotate(S);
  Hazards Unsafe(All, G);
  size_t FirstSite = Result.Sites.size();
  for (Proposal &P : S.Sites)
    addSite(std::move(P), Root, Unsafe);
  if (!Root->Body)
    claimHelpers(S, FirstSite);
  for (Wraps &Operands : S.Retired)
    addRetired(std::move(Operands));
  if (!Excluded.check(Root, *Root->File, Root->Bytes.Begin))
    llvm::append_range(Result.Findings, S.Findings);
  for (auto &Miss : S.Attention.NearMisses)
    if (S.owns(Miss.first) && !exclusion(Root, *Miss.first.Context))
      NearMisses.push_back(std::move(Miss));
  if (contains(wantedOps(Options.Ops), Op::Attention))
    addKernels(S);
  addUnfollowed(S);
}

void SiteFinder::searchClass(const Class &C) {
  if (!Options.IsAssumedAttention(C.QualifiedName) &&
      llvm::none_of(All.methods(C),
                    [&](const Function *F) { return All.isWorthRunning(*F); }))
    return;
  if (llvm::any_of(All.methods(C),
                   [&](const Function *F) { return All.holdsWanted(*F); }))
    Wanted.addMethods(C);
  search(Result.Graphs.emplace_back(buildClassGraph(All, C)), &C);
}

void SiteFinder::searchFunctions() {
  std::vector<std::pair<Graph *, const Class *>> Roots;
  for (const Function *F : All.functions()) {
    const Class *Body = F->Class ? nullptr : All.bodyOf(*F);
    if (Body && All.holdsWanted(*F))
      Wanted.addCallers(F->Decl);
    if (!Body || Body->Body != F)
      continue;
    Graph &G = Result.Graphs.emplace_back(
        buildFunctionGraph(All.Code, All.methods(*Body)));
    Claimed.addFromFunction(G, Options.KvAtCache);
    Roots.emplace_back(&G, Body);
  }
  for (auto [G, Root] : Roots)
    search(*G, Root);
}

void SiteFinder::dropServedByHelpers() {
  for (const auto &[Index, Context] : llvm::reverse(LeftToHelpers)) {
    const Frame *In = Context->In;
    while (!In->Object && !Holding.contains(*In->Code, *Context))
      In = In->Caller;
    if (In->Object)
      continue;
    Finding Remark = known(Result.Sites[Index].Report.Reason);
    Remark.Kind = finding::HelperHoldsQuantizers;
    Remark.Message = fmt::format(
        "the quantizers are those of '{}', and not its caller's: {}",
        In->Code->Decl.Name,
        llvm::StringRef(Remark.Message).split(": ").second.str());
    Result.Findings.push_back(std::move(Remark));
    Result.Sites.erase(Result.Sites.begin() + static_cast<ptrdiff_t>(Index));
  }
}

FoundSites SiteFinder::finish() {
  Wanted.add(Outside.Wanted);
  dropServedByHelpers();
  // One unit may show what a template's call runs where another does not.
  std::set<std::pair<Place, Place>> Understood;
  for (const FoundSite &S : Result.Sites)
    if (!S.Runs.empty())
      Understood.emplace(S.Report.Score, S.Report.Context);
  llvm::erase_if(Result.Sites, [&](const FoundSite &S) {
    return S.Owner && S.Owner->IsTemplate && S.Report.Reason &&
           S.Report.Reason->Kind == finding::UnknownStep &&
           Understood.contains({S.Report.Score, S.Report.Context});
  });
  for (const auto &[Way, Miss] : NearMisses)
    if (!Explained.contains(spot(*Way.Context)) &&
        !(Way.Score && Explained.contains(spot(*Way.Score))))
      Result.Findings.push_back(Miss);
  llvm::append_range(Result.Sites, Retired);
  return std::move(Result);
}

} // namespace

FoundSites findSites(const Index &All, const PlanOptions &Options,
                     Leads &Wanted) {
  SiteFinder Finder(All, Options, Wanted);
  for (const Class &C : llvm::make_second_range(All.Code.Classes))
    Finder.searchClass(C);
  Finder.searchFunctions();
  return Finder.finish();
}

} // namespace attnquant
