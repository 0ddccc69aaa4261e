#include "Rewrite/Sites.h"

#include "Graph/Build.h"
#include "Match/Upstream.h"
#include "Rewrite/Describe.h"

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
  return Finding{FindingKind::Suppressed, File.place(Offset),
                 fmt::format("left alone because of {}", By)};
}

namespace {

/// Tells apart the products of a program, whichever graph they ran in.
using Spot = std::pair<const SourceFile *, unsigned>;
Spot spot(const Value &V) { return {V.In->Code->File.get(), V.Syntax->Offset}; }

class SiteFinder {
public:
  SiteFinder(const Index &All, const PlanOptions &Options, Leads &Wanted)
      : All(All), Options(Options), Wanted(Wanted),
        Excluded(All.Code, Options) {}

  void searchClass(const Class &C);
  void searchFunction(const Function &F);
  FoundSites finish();

private:
  void search(const Graph &G, const Class *Root);
  bool belongsTo(const Class *Root, const Frame *In) const;
  void addSite(const Match &M, const Placer &Places, const Class *Root);
  void chooseOwners(Wraps &Operands) const;
  void addKernels(const Graph &G, llvm::ArrayRef<Match> Found,
                  const Class *Root);
  void addUnfollowed(const Graph &G, const Class *Root);
  std::optional<Finding> exclusion(const Class *Owner, const Value &V) const;

  const Index &All;
  const PlanOptions &Options;
  Leads &Wanted;
  Exclusions Excluded;

  FoundSites Result;
  /// Owner, score, context, and the wrapped operands or the finding's place.
  std::map<std::tuple<const Class *, Spot, Spot, std::vector<Place>>, size_t>
      Known;
  std::set<std::pair<Spot, Spot>> Matched;
  std::set<Spot> Explained, Kernels;
  std::vector<std::pair<Flow, Finding>> NearMisses;
};

/// A site is judged once: in the graph of the innermost class that has all of
/// it, or of the function itself where there is no class.
bool SiteFinder::belongsTo(const Class *Root, const Frame *In) const {
  while (In->Caller && (Root ? !In->Code->Class : In->Closure != nullptr))
    In = In->Caller;
  return Root ? All.classOf(*In->Code) == Root : !In->Caller;
}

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

void SiteFinder::addSite(const Match &M, const Placer &Places,
                         const Class *Root) {
  const Value &Score = *M.Way.Score, &Context = *M.Way.Context;
  // A helper has no site of its own once a class has used it.
  if (!Matched.emplace(spot(Score), spot(Context)).second && !Root &&
      Score.In->Code == Context.In->Code)
    return;
  Explained.insert({spot(Score), spot(Context)});
  if (M.Way.Obstacle && M.Way.Obstacle->Syntax->Callee)
    Wanted.addDefinition(*M.Way.Obstacle->Syntax->Callee);

  std::variant<Wraps, Finding> Placed = Places.place(M);
  Wraps *Operands = std::get_if<Wraps>(&Placed);
  if (Operands)
    chooseOwners(*Operands);
  const Class *Owner = Operands ? (*Operands)[Query].Owner : nullptr;
  FoundSite New{describeSite(M, Operands), Owner ? Owner : Root, {}};
  New.Report.Owner = New.Owner ? New.Owner->QualifiedName : "";

  std::optional<Finding> Reason;
  for (const Value *Step : {&Score, M.Way.Softmax, &Context})
    if (Step && !Reason && New.Report.Status != SiteStatus::Already)
      Reason = exclusion(New.Owner, *Step);
  if (!Reason && !Operands)
    Reason = std::get<Finding>(Placed);

  std::vector<Place> Where;
  if (Operands)
    for (const Wrap &W : *Operands)
      Where.push_back(W.In->Code->File->place(W.Bytes.Begin));
  else
    Where.push_back(Reason->Where);
  auto [At, IsNew] = Known.try_emplace(
      {New.Owner, spot(Score), spot(Context), Where}, Result.Sites.size());
  if (IsNew)
    Result.Sites.push_back(std::move(New));
  FoundSite &Kept = Result.Sites[At->second];
  if (Reason)
    Kept.skip(*Reason);
  else if (!Kept.Report.Reason)
    Kept.Runs.push_back(*Operands);
  if (!Reason && Kept.Report.Status == SiteStatus::Rewritten)
    llvm::append_range(Result.Findings, describeCaveats(M, *Operands));
}

void SiteFinder::addKernels(const Graph &G, llvm::ArrayRef<Match> Found,
                            const Class *Root) {
  for (const Value &Call : llvm::reverse(G.Values)) {
    if (Call.Kind != Op::External || !belongsTo(Root, Call.In))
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

void SiteFinder::addUnfollowed(const Graph &G, const Class *Root) {
  for (const Value *Call : G.Unfollowed) {
    const Declaration *Callee = Call->Syntax->Callee.get();
    bool Matters = !Callee ? All.holdsProduct(*Call->In->Code)
                           : llvm::any_of(All.Code.definitions(Callee->Id),
                                          [&](const Function *F) {
                                            return All.holdsProduct(*F);
                                          });
    if (Matters && belongsTo(Root, Call->In) && !exclusion(Root, *Call)) {
      Result.Findings.push_back({FindingKind::TooComplex, Call->place(),
                                 "this call is recursive or nested too deeply "
                                 "to follow, so attention "
                                 "in it may not be quantized"});
      return;
    }
  }
}

void SiteFinder::search(const Graph &G, const Class *Root) {
  Matches M = matchAttention(G);
  auto IsOwn = [&](const Flow &Way) {
    return belongsTo(Root, Way.Score ? commonFrame(Way) : Way.Context->In);
  };
  if (Root && Options.IsAssumedAttention(Root->QualifiedName) &&
      llvm::none_of(M.Found, [&](const Match &F) {
        return IsOwn(F.Way) && !F.Problem;
      })) {
    std::variant<Match, Finding> Assumed = assumeAttention(
        G, [&](const Value &V) { return belongsTo(Root, V.In); },
        Root->File->place(Root->Bytes.Begin));
    if (const Match *Found = std::get_if<Match>(&Assumed))
      M.Found = {*Found};
    else if (!Excluded.check(Root, *Root->File, Root->Bytes.Begin))
      Result.Findings.push_back(std::get<Finding>(Assumed));
  }

  // A way around an obstacle, as a fallback beside a custom softmax, is enough.
  std::set<Spot> Understood;
  for (const Match &Found : M.Found)
    if (!Found.Way.Obstacle || !Found.Problem)
      Understood.insert(spot(*Found.Way.Context));
  Placer Places(G, M.Found);
  for (const Match &Found : M.Found)
    if (IsOwn(Found.Way) && !(Found.Way.Obstacle && Found.Problem &&
                              Understood.contains(spot(*Found.Way.Context))))
      addSite(Found, Places, Root);
  for (auto &Miss : M.NearMisses)
    if (IsOwn(Miss.first) && !exclusion(Root, *Miss.first.Context))
      NearMisses.push_back(std::move(Miss));
  addKernels(G, M.Found, Root);
  addUnfollowed(G, Root);
}

void SiteFinder::searchClass(const Class &C) {
  if (!Options.IsAssumedAttention(C.QualifiedName) &&
      llvm::none_of(All.methods(C),
                    [&](const Function *F) { return All.isWorthRunning(*F); }))
    return;
  if (llvm::any_of(All.methods(C),
                   [&](const Function *F) { return All.holdsProduct(*F); }))
    Wanted.addMethods(C);
  std::vector<const Function *> Constructors, Methods;
  for (const Class *Base : All.bases(C))
    llvm::copy_if(All.methods(*Base), std::back_inserter(Constructors),
                  std::mem_fn(&Function::IsConstructor));
  for (const Function *F : All.methods(C))
    (F->IsConstructor ? Constructors : Methods).push_back(F);
  search(Result.Graphs.emplace_back(
             buildClassGraph(All.Code, Constructors, Methods)),
         &C);
}

void SiteFinder::searchFunction(const Function &F) {
  if (F.Class || !All.isWorthRunning(F))
    return;
  if (F.IsShared && All.holdsProduct(F))
    Wanted.addCallers(F.Decl);
  search(Result.Graphs.emplace_back(buildFunctionGraph(All.Code, F)), nullptr);
}

FoundSites SiteFinder::finish() {
  for (const auto &[Way, Miss] : NearMisses)
    if (!Explained.contains(spot(*Way.Context)) &&
        !(Way.Score && Explained.contains(spot(*Way.Score))))
      Result.Findings.push_back(Miss);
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
