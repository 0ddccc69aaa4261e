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

/// Tells apart the products of a program, whichever graph they ran in.
using Spot = std::pair<const SourceFile *, unsigned>;
Spot spot(const Value &V) { return {V.In->Code->File.get(), V.Syntax->Offset}; }

class SiteFinder {
public:
  SiteFinder(const Index &All, const PlanOptions &Options, Leads &Wanted)
      : All(All), Options(Options), Wanted(Wanted), Excluded(All.Code, Options),
        Annotators(chooseAnnotators(Options.Ops)), Outside(All) {}

  void searchClass(const Class &C);
  void searchFunction(const Function &F);
  FoundSites finish();

private:
  void search(Graph &G, const Class *Root);
  void addSite(Proposal P, const Class *Root, const Hazards &Unsafe);
  void addRetired(Wraps Operands);
  void chooseOwners(Wraps &Operands) const;
  void addKernels(const Subject &S);
  void addUnfollowed(const Subject &S);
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
  std::set<std::pair<Spot, Spot>> Matched;
  std::set<Spot> Explained, Kernels;
  /// What a class's call of a helper reaches, but turns off by a constant.
  std::set<Spot> RuledOut;
  std::vector<std::pair<Flow, Finding>> NearMisses;
};

std::optional<Finding> SiteFinder::exclusion(const Class *Owner,
                                             const Value &V) const {
  // The comment may be on the product, or on a call that leads to it. A helper
  // in an excluded file is not edited, so it is no reason to stop.
  const Node *At = V.Syntax;
  for (const Frame *In = V.In; In; At = In->Call, In = In->Caller) {
    const SourceFile &File = *In->Code->File;
    bool IsOwners = !Owner || In->Code->Class;
    if (IsOwners || All.Code.isSuppressed(File, At->Offset))
      if (std::optional<Finding> Reason =
              Excluded.check(Owner, File, At->Offset))
        return Reason;
  }
  return std::nullopt;
}

/// The members go in the class that all of an object's wrapping methods see.
void SiteFinder::chooseOwners(Wraps &Operands) const {
  for (Wrap &W : Operands) {
    W.Owner = All.classOf(*W.In->Code);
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
  // A helper has no site of its own once a class has used it.
  if (!Matched.emplace(spot(First), spot(Last)).second && !Root &&
      First.In->Code == Last.In->Code)
    return;
  if (!Root && llvm::any_of(P.Steps, [&](const Value *Step) {
        return RuledOut.contains(spot(*Step));
      }))
    return;
  if (P.Attention) {
    Explained.insert({spot(First), spot(Last)});
    if (const Value *Obstacle = P.Attention->Way.Obstacle;
        Obstacle && Obstacle->Syntax->Callee)
      Wanted.addDefinition(*Obstacle->Syntax->Callee);
  }

  chooseOwners(P.Operands);
  const Class *Owner = P.Operands.empty() ? nullptr : P.Operands.front().Owner;
  FoundSite New{std::move(P.Report), Owner ? Owner : Root, {}, P.Since};
  New.Report.Owner = New.Owner ? New.Owner->QualifiedName : "";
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
    if (New.Report.Reason->Kind == finding::CannotWrap)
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
        (Bypassed != Found.end() && Root && !Call.In->Code->Class &&
         !commonFrame(Bypassed->Way)->Code->Class))
      continue;
    FoundSite Kernel{
        describeKernel(Call, Bypassed == Found.end() ? nullptr : &*Bypassed),
        Root,
        {}};
    Kernel.Report.Owner = Root ? Root->QualifiedName : "";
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
  Subject S{All, Options, G, Root, AddedMember, Outside, G.Guards};
  for (const Annotator *Chosen : Annotators)
    Chosen->Annotate(S);
  for (const Value &V : G.Values)
    if (Root && isDead(V.When) && contains(AttentionOps, V.Kind))
      RuledOut.insert(spot(V));
  Hazards Unsafe(All, G);
  for (Proposal &P : S.Sites)
    addSite(std::move(P), Root, Unsafe);
  for (Wraps &Operands : S.Retired)
    addRetired(std::move(Operands));
  if (Root && !Excluded.check(Root, *Root->File, Root->Bytes.Begin))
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

void SiteFinder::searchFunction(const Function &F) {
  if (F.Class || !All.isWorthRunning(F))
    return;
  if (F.IsShared && All.holdsWanted(F))
    Wanted.addCallers(F.Decl);
  search(Result.Graphs.emplace_back(buildFunctionGraph(All.Code, F)), nullptr);
}

FoundSites SiteFinder::finish() {
  Wanted.add(Outside.Wanted);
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
  for (const Function *F : All.functions())
    Finder.searchFunction(*F);
  return Finder.finish();
}

} // namespace attnquant
