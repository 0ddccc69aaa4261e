#include "Plan/Plan.h"

#include "Annotate/Annotator.h"
#include "Edit/Members.h"
#include "Edit/Spelling.h"
#include "Plan/Names.h"
#include "Plan/Revert.h"
#include "Plan/Unseen.h"

#include "llvm/ADT/MapVector.h"

#include <fmt/format.h>

using llvm::ArrayRef;

namespace attnquant {

/// A macro can expand one piece of text as two operands, and two helpers can
/// want two layouts for it.
static void skipConflicts(ArrayRef<FoundSite *> Sites) {
  std::map<Wrap::Position, std::set<std::pair<std::string, std::string>>>
      Wanted;
  for (const FoundSite *S : Sites)
    for (const Wraps &Run : S->Runs)
      for (const Wrap &W : Run)
        if (!W.IsPresent)
          Wanted[W.position()].emplace(W.Role, W.Axes.argument());
  for (FoundSite *S : Sites)
    if (!S->Runs.empty() && llvm::any_of(S->Runs.front(), [&](const Wrap &W) {
          return Wanted[W.position()].size() > 1;
        }))
      S->skip(
          {finding::CannotWrap, S->Report.Score,
           "attention is not quantized: one expression is used in two roles "
           "or two layouts"});
}

static void addWrap(const Index &All, const Class &Owner, const Wrap &W,
                    Edits &Out) {
  const SourceFile &File = *W.In->Code->File;
  // A template finds the members of a dependent base only through `this`.
  const Class *Here = All.classOf(*W.In->Code);
  bool NeedsThis = Here && Here != &Owner && Here->IsTemplate;
  std::string Layout = W.Axes.argument();
  std::string Open = (NeedsThis ? "this->" : "") + W.Name + W.Method + "(";
  std::string Close = Layout.empty() ? ")" : ", \"" + Layout + "\")";
  if (W.StatementAt)
    Out.insertItems(
        File, *W.StatementAt,
        Edits::Item{File.indentation(*W.StatementAt).str(),
                    fmt::format("{0} = {1}{0}{2};", File.text(W.Bytes).str(),
                                Open, Close)});
  else
    Out.surround(File, W.Bytes, W.IsResult, Open, Close);
  for (unsigned Bracket : W.Captures) {
    bool IsEmpty =
        File.tokens({W.In->Code->Bytes.Begin, Bracket}).back().Text == "[";
    Out.insert(File, Bracket,
               (IsEmpty ? "this " : ", this ") + CaptureMarker.str());
  }
}

namespace {

/// Rewrites each class whole or not at all.
class ClassRewriter {
public:
  ClassRewriter(const Index &All, const PlanOptions &Options)
      : All(All), Options(Options) {}

  /// Bases must come before the classes that derive from them.
  void rewrite(const Class &Owner, std::vector<FoundSite *> Sites);

  Edits Accepted;

private:
  std::optional<Finding> checkFiles(const Class &Owner,
                                    const Edits &Planned) const;

  const Index &All;
  const PlanOptions &Options;
  std::map<const Class *, std::vector<Member>> Members;
};

std::optional<Finding> ClassRewriter::checkFiles(const Class &Owner,
                                                 const Edits &Planned) const {
  Place Where = Owner.File->place(Owner.Bytes.Begin);
  if (Planned.touchesExcluded(Options))
    return Finding{finding::Suppressed, Where,
                   "left alone because of --exclude"};
  if (std::optional<std::string> Why = Planned.whyLocked(All.Code, Options))
    return Finding{
        finding::NotEditable, Where,
        fmt::format("'{}' is not quantized: {}", Owner.QualifiedName, *Why)};
  return std::nullopt;
}

void ClassRewriter::rewrite(const Class &Owner,
                            std::vector<FoundSite *> Sites) {
  skipConflicts(Sites);
  llvm::erase_if(Sites, [](const FoundSite *S) { return S->Runs.empty(); });
  std::set<std::string> Taken;
  for (const Class *Base : All.bases(Owner))
    for (const Member &M : Members[Base])
      Taken.insert(M.Name);
  Members[&Owner] = nameQuantizers(All, Owner, Sites, std::move(Taken));

  Edits Planned;
  for (const FoundSite *S : Sites)
    for (const Wrap &W : S->Runs.front())
      if (!W.IsPresent && W.Owner == &Owner)
        addWrap(All, Owner, W, Planned);
  std::optional<Finding> Problem =
      addMembers(All, Owner, Members[&Owner], Planned);
  if (std::optional<Finding> Locked = checkFiles(Owner, Planned))
    Problem = Locked;
  if (!Problem)
    return Accepted.merge(std::move(Planned));
  for (FoundSite *S : Sites)
    if (S->Report.Status == SiteStatus::Rewritten)
      S->skip(*Problem);
}

} // namespace

Plan plan(const Program &Code, const PlanOptions &Options) {
  Index All(Code, wantedOps(Options.Ops));
  if (Options.Revert)
    return planRevert(All, Options);

  Leads Wanted(All);
  FoundSites Found = findSites(All, Options, Wanted);
  if (contains(wantedOps(Options.Ops), Op::Attention))
    addUnseen(All, Exclusions(Code, Options), Found);
  llvm::stable_sort(Found.Sites, [](const FoundSite &A, const FoundSite &B) {
    auto Position = [](const FoundSite &S) {
      const Wrap *First = S.Runs.empty() ? nullptr : &S.Runs.front().front();
      return std::tuple(First ? First->In->place(*First->Call) : S.Report.Score,
                        S.Report.Score, S.Report.Context);
    };
    return Position(A) < Position(B);
  });

  llvm::MapVector<const Class *, std::vector<FoundSite *>> ByOwner;
  for (FoundSite &S : Found.Sites)
    if (!S.Runs.empty())
      for (const Wrap &W : S.Runs.front())
        if (W.Owner && !llvm::is_contained(ByOwner[W.Owner], &S))
          ByOwner[W.Owner].push_back(&S);
  auto Owners = ByOwner.takeVector();
  llvm::stable_sort(Owners, [](const auto &A, const auto &B) {
    return A.first->Bases.size() < B.first->Bases.size();
  });
  ClassRewriter Rewriter(All, Options);
  for (auto &[Owner, Sites] : Owners) {
    Wanted.addOwner(*Owner);
    Rewriter.rewrite(*Owner, Sites);
  }

  Plan Result;
  std::set<Finding> Findings(Found.Findings.begin(), Found.Findings.end());
  for (FoundSite &S : Found.Sites) {
    if (S.Report.Reason && S.Report.Reason->Kind != finding::Suppressed)
      Findings.insert(*S.Report.Reason);
    Result.Sites.push_back(std::move(S.Report));
  }
  Result.Findings.assign(Findings.begin(), Findings.end());
  llvm::stable_sort(Result.Findings, [](const Finding &A, const Finding &B) {
    return A.Where < B.Where;
  });
  if (llvm::none_of(Findings, [](const Finding &F) {
        return F.Kind.Level == Severity::Error;
      }))
    Result.Files = Rewriter.Accepted.finish(Code);
  Result.Leads = Wanted.finish();
  return Result;
}

} // namespace attnquant
