#include "Plan/Earlier.h"

#include "Edit/Additions.h"
#include "Edit/Attach.h"

#include <fmt/format.h>

namespace attnquant {

namespace finding {
constexpr FindingKind SharedName{
    "shared-name", Severity::Warning,
    "run with --revert and then again, or give one of them another name in "
    "its string"};
} // namespace finding

using AdditionsByClass = std::map<const Class *, Additions>;

/// A Module has one child of each name, so such members are one quantizer.
static std::optional<Finding> findSharedName(const Index &All,
                                             llvm::ArrayRef<ClassId> Sharers,
                                             const Place &Meeting,
                                             const AdditionsByClass &Declared) {
  struct Holder {
    const Class *In;
    Place Where;
    bool IsAdded;
  };
  std::map<std::pair<llvm::StringRef, llvm::StringRef>, Holder> ByLabel;
  for (const ClassId &Id : Sharers) {
    auto Own = Declared.find(All.find(Id));
    if (Own == Declared.end())
      continue;
    const auto &[C, Found] = *Own;
    for (const auto *List : {&Found.Members, &Found.ByHand})
      for (const DeclaredMember &M : *List) {
        // It has no scales of its own.
        if (M.Is.Type == "StockQuantizers")
          continue;
        Holder Here{C, C->File->place(M.Bytes.Begin), List == &Found.Members};
        auto [At, IsNew] = ByLabel.try_emplace({M.Is.Type, M.Is.Label}, Here);
        // Two that were written by hand may be meant as one.
        if (const Holder &First = At->second;
            !IsNew && (Here.IsAdded || First.IsAdded))
          return Finding{
              finding::SharedName,
              Here.Where,
              fmt::format(
                  "'{}' and '{}' both register '{}' with one module, so "
                  "their sites share its scales",
                  First.In->QualifiedName, C->QualifiedName, M.Is.Label),
              {{First.Where, "the other member is here"},
               {Meeting, "the classes meet here"}}};
      }
  }
  return std::nullopt;
}

std::vector<Finding> checkEarlierMembers(const Index &All,
                                         const Exclusions &Excluded) {
  std::vector<Finding> Findings;
  AdditionsByClass Declared;
  for (const Class &C : llvm::make_second_range(All.Code.Classes))
    if (!C.Quantizers.empty() && C.mayBeModule() &&
        !Excluded.check(&C, *C.File, C.Bytes.Begin)) {
      Declared[&C] = findAdditions(All, C);
      llvm::append_range(
          Findings, findBypassedAttaches(All, C, findAddedMembers(All, C)));
    }
  std::set<Place> Reported;
  for (const auto &[Sharers, Meeting] : All.Code.Uses.SharedModules)
    if (std::optional<Finding> Shared =
            findSharedName(All, Sharers, Meeting, Declared);
        Shared && Reported.insert(Shared->Where).second)
      Findings.push_back(*Shared);
  return Findings;
}

} // namespace attnquant
