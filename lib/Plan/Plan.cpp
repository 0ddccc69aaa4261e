#include "Plan/Plan.h"

#include "Annotate/Annotator.h"
#include "Plan/Earlier.h"
#include "Plan/Rewrite.h"
#include "Plan/Unseen.h"

namespace attnquant {

Plan plan(const Program &Code, const PlanOptions &Options, Review Check) {
  Index All(Code, wantedOps(Options.Ops));
  Leads Wanted(All);
  FoundSites Found = findSites(All, Options, Wanted);
  if (contains(wantedOps(Options.Ops), Op::Attention))
    addUnseen(All, Exclusions(Code, Options), Found);
  llvm::append_range(Found.Findings,
                     checkEarlierMembers(All, Exclusions(Code, Options)));
  llvm::stable_sort(Found.Sites, [](const FoundSite &A, const FoundSite &B) {
    auto Position = [](const FoundSite &S) {
      const Wrap *First = S.Runs.empty() ? nullptr : &S.Runs.front().front();
      return std::tuple(First ? First->In->place(*First->Call) : S.Report.Score,
                        S.Report.Score, S.Report.Context);
    };
    return Position(A) < Position(B);
  });

  Rewrite Draft(All, Options, Found.Sites);
  for (const Class *Owner : Draft.owners())
    Wanted.addOwner(*Owner);

  Plan Result;
  Result.Leads = Wanted.finish();
  auto IsError = [](const Finding &F) {
    return F.Kind.Level == Severity::Error;
  };
  if (llvm::none_of(Found.Findings, IsError) &&
      llvm::none_of(Found.Sites, [&](const FoundSite &S) {
        return S.Report.Reason && IsError(*S.Report.Reason);
      })) {
    llvm::append_range(Found.Findings, Check(Result.Leads, Draft));
    Result.Files = Draft.edits(Draft.owners()).finish(Code);
  }

  std::set<Finding> Findings(Found.Findings.begin(), Found.Findings.end());
  for (FoundSite &S : Found.Sites) {
    if (S.IsRetired)
      continue;
    if (S.Report.Reason && S.Report.Reason->Kind != finding::Suppressed)
      Findings.insert(*S.Report.Reason);
    Result.Sites.push_back(std::move(S.Report));
  }
  Result.Findings.assign(Findings.begin(), Findings.end());
  llvm::stable_sort(Result.Findings, [](const Finding &A, const Finding &B) {
    return A.Where < B.Where;
  });
  return Result;
}

} // namespace attnquant
