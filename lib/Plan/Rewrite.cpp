#include "Plan/Rewrite.h"

#include "Edit/Buffers.h"
#include "Edit/Spelling.h"
#include "Plan/Names.h"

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
        if (!W.IsPresent && !S->IsRetired)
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
  bool NeedsThis = Here && Here != &Owner && Here->IsTemplate && !Owner.Body;
  std::string Layout = W.Axes.argument();
  std::string Open = (NeedsThis ? "this->" : "") + W.Name + W.Method + "(";
  std::string Close = Layout.empty() ? ")" : ", \"" + Layout + "\")";
  if (W.PassesThis)
    Close = ", *this)";
  if (W.Bytes.empty())
    Out.surround(File, W.Bytes, /*IsInner=*/false, Open + "*this).", "");
  else if (W.StatementAt)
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

Rewrite::Rewrite(const Index &All, const PlanOptions &Options,
                 llvm::MutableArrayRef<FoundSite> Sites)
    : All(All), Options(Options), Writer(All) {
  for (FoundSite &S : Sites) {
    if (S.Runs.empty())
      continue;
    for (const Wrap &W : S.Runs.front()) {
      if (!W.Owner)
        continue;
      std::vector<FoundSite *> &Own = Shares[W.Owner].Sites;
      if (Own.empty())
        Owners.push_back(W.Owner);
      if (Own.empty() || Own.back() != &S)
        Own.push_back(&S);
    }
  }
  llvm::stable_sort(Owners, [](const Class *A, const Class *B) {
    // A template comes after the class that it is given as a base.
    return std::pair(A->Bases.size(), A->HasUnknownBase) <
           std::pair(B->Bases.size(), B->HasUnknownBase);
  });
  for (const Class *Owner : Owners)
    add(*Owner, Shares[Owner]);
}

void Rewrite::add(const Class &Owner, Share &Its) {
  skipConflicts(Its.Sites);
  llvm::erase_if(Its.Sites, [](const FoundSite *S) { return S->Runs.empty(); });
  std::set<std::string> Taken;
  for (const Class *Relative : All.family(Owner))
    if (auto Named = Shares.find(Relative); Named != Shares.end())
      for (const Member &M : Named->second.Members)
        Taken.insert(M.Name);
  llvm::stable_sort(Its.Sites, [](const FoundSite *A, const FoundSite *B) {
    return A->Since < B->Since;
  });
  Its.Members = nameQuantizers(All, Owner, Its.Sites, std::move(Taken));
  llvm::erase_if(Its.Sites, std::mem_fn(&FoundSite::IsRetired));

  std::optional<Finding> Problem = write(Owner, Its.Sites, Its.Whole);
  if (std::optional<Finding> Locked = checkFiles(Owner, Its.Whole))
    Problem = Locked;
  if (Problem)
    refuse(Owner, *Problem);
}

std::optional<Finding> Rewrite::write(const Class &Owner,
                                      ArrayRef<FoundSite *> Sites,
                                      Edits &Out) const {
  std::set<std::string> Called;
  for (const FoundSite *S : Sites)
    for (const Wrap &W : S->Runs.front())
      if (!W.IsPresent && W.Owner == &Owner) {
        addWrap(All, Owner, W, Out);
        Called.insert(W.Name);
      }
  for (const FoundSite *S : Sites) {
    for (auto [File, Buffer] : S->Packed.Buffers)
      addPackable(*File, Buffer, Out);
    for (const auto &[Here, Name] : S->Packed.Upgrades)
      upgradeMember(All, *Here, Name, Out);
  }
  std::vector<Member> Members = Shares.at(&Owner).Members;
  llvm::erase_if(Members,
                 [&](const Member &M) { return !Called.contains(M.Name); });
  return Writer.add(Owner, Members, Out);
}

std::optional<Finding> Rewrite::checkFiles(const Class &Owner,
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

void Rewrite::refuse(const Class &Owner, const Finding &Reason) {
  Share &Its = Shares.at(&Owner);
  Its.IsRefused = true;
  for (FoundSite *S : Its.Sites)
    if (S->Report.Status == SiteStatus::Rewritten)
      S->skip(Reason);
}

Edits Rewrite::edits(ArrayRef<const Class *> Of,
                     const ClassSet &Without) const {
  auto IsLeftOut = [&](const FoundSite *S) {
    return S->Runs.empty() ||
           (S->Report.Status == SiteStatus::Rewritten &&
            llvm::any_of(S->Runs.front(), [&](const Wrap &W) {
              return Without.contains(W.Owner);
            }));
  };
  Edits Result;
  for (const Class *Owner : Of) {
    const Share &Its = Shares.at(Owner);
    if (Its.IsRefused || Without.contains(Owner))
      continue;
    std::vector<FoundSite *> Sites = Its.Sites;
    llvm::erase_if(Sites, IsLeftOut);
    if (Sites.size() == Its.Sites.size())
      Result.merge(Its.Whole);
    else
      // All the sites raised no problem, so some of them raise none.
      (void)write(*Owner, Sites, Result);
  }
  return Result;
}

} // namespace attnquant
