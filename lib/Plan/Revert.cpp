#include "Plan/Revert.h"

#include "Edit/Edits.h"
#include "Edit/Include.h"
#include "Edit/Spelling.h"
#include "Plan/Leads.h"

#include <fmt/format.h>

using llvm::ArrayRef;
using llvm::StringRef;

namespace attnquant {

namespace finding {
constexpr FindingKind RevertBlocked{
    "revert-blocked", Severity::Warning,
    "remove your own uses of the quantizers, and name every source of the "
    "class or use -p"};
} // namespace finding

namespace {

class ClassReverter {
public:
  ClassReverter(const Index &All, const Class &Owner,
                ArrayRef<AddedBlock> Blocks);

  Edits Removals;
  std::optional<Finding> Problem;

private:
  void removeBlocks(ArrayRef<AddedBlock> Blocks);
  void visit(const SourceFile &File, const Token &T);
  bool removeCall(const SourceFile &File, const Token &Name, unsigned Begin);
  void visitInactiveMethods();
  void findOutsideUses(ArrayRef<const Class *> Family);
  void refuse(Place Where, const std::string &Why);

  const Index &All;
  const Class &Owner;
  std::map<std::string, std::pair<Member, Range>, std::less<>> Members;
  std::set<std::string> Called;
};

ClassReverter::ClassReverter(const Index &All, const Class &Owner,
                             ArrayRef<AddedBlock> Blocks)
    : All(All), Owner(Owner) {
  removeBlocks(Blocks);
  std::vector<const Class *> Family = All.withDescendants(Owner);
  for (const Class *C : Family)
    All.forEachToken(
        *C, [&](const SourceFile &File, const Token &T) { visit(File, T); });
  visitInactiveMethods();
  findOutsideUses(Family);

  bool IsUnused = Called.size() < Members.size();
  for (const Declaration &Method : Owner.Methods) {
    bool Attaches = Method.Name == "operator=" ||
                    (Method.Name == "reset" && Owner.IsCloneable);
    if ((IsUnused || Attaches) && All.Code.definitions(Method.Id).empty())
      refuse(Owner.File->place(Owner.Bytes.Begin),
             "the definition of '" + Method.Name + "' is not in this run");
  }
}

void ClassReverter::refuse(Place Where, const std::string &Why) {
  if (!Problem)
    Problem = {
        finding::RevertBlocked, std::move(Where),
        fmt::format("'{}' is not reverted: {}", Owner.QualifiedName, Why)};
}

void ClassReverter::removeBlocks(ArrayRef<AddedBlock> Blocks) {
  const SourceFile &File = *Owner.File;
  for (const AddedBlock &Block : Blocks) {
    Removals.removeItem(File, Block.Comment);
    for (const auto &[M, Bytes] : Block.Members) {
      Removals.removeItem(File, Bytes);
      Members[M.Name] = {M, Bytes};
    }
    // Members that the user wrote below it rely on the `public:`.
    ArrayRef<Token> After =
        File.tokens({Block.Members.back().second.End, Owner.Bytes.End});
    if (!Block.Access.empty() &&
        llvm::is_contained({"}", "public", "protected", "private"},
                           After
                               .drop_while([](const Token &T) {
                                 return T.Kind == Token::Comment;
                               })
                               .front()
                               .Text))
      Removals.removeItem(File, Block.Access);
  }
}

bool ClassReverter::removeCall(const SourceFile &File, const Token &Name,
                               unsigned Begin) {
  Range Opening;
  for (const char *Call : {"(", ".input(", ".weight(", ".bias(", ".output("})
    Opening =
        std::max(Opening, matchTokens(File, Name, Name.Text.str() + Call));
  if (Opening.empty())
    return false;
  int Depth = 0;
  for (const Token *T = &Name + 1; T != File.tokens().end(); ++T) {
    Depth += (T->Text == "(") - (T->Text == ")");
    if (Depth > 0 || T->Bytes.End < Opening.End)
      continue;
    bool HasLayout = T[-1].Kind == Token::String && T[-2].Text == ",";
    const Token *Closing = HasLayout ? T - 2 : T;
    // `k = k_bmm_quantizer(k);` was inserted whole.
    ArrayRef<Token> Lead = File.tokens({0, Begin}).take_back(3);
    if (Closing == &Name + 3 && T[1].Text == ";" && Lead[2].Text == "=" &&
        Lead[1].Text == Closing[-1].Text &&
        (Lead[1].StartsLine || endsStatement(Lead[0]))) {
      Removals.removeItem(File, {Lead[1].Bytes.Begin, T[1].Bytes.End});
    } else {
      Removals.remove(File, {Begin, Opening.End});
      Removals.remove(File, {Closing->Bytes.Begin, T->Bytes.End});
    }
    Called.insert(Name.Text.str());
    return true;
  }
  return false;
}

void ClassReverter::visit(const SourceFile &File, const Token &T) {
  // Tokens before T are there: it lies inside a class or a function.
  auto Before = [&](int Count) { return (&T)[-Count]; };
  if (T.Text == CaptureMarker && Before(1).Text == "this")
    return Removals.remove(
        File, {Before(Before(2).Text == "," ? 2 : 1).Bytes.Begin, T.Bytes.End});

  auto Added = Members.find(T.Text);
  if (Added == Members.end() || (File.path() == Owner.File->path() &&
                                 Added->second.second.contains(T.Bytes.Begin)))
    return;
  bool IsThroughThis = Before(1).Text == "->" && Before(2).Text == "this";
  bool IsThroughObject = Before(1).Text == "->" || Before(1).Text == ".";
  unsigned Begin = Before(IsThroughThis ? 2 : 0).Bytes.Begin;
  if (Range Attach = matchTokens(File, T, attachStatement(Added->second.first));
      !Attach.empty())
    Removals.removeItem(File, {Begin, Attach.End});
  else if ((IsThroughObject && !IsThroughThis) || !removeCall(File, T, Begin))
    refuse(File.place(T.Bytes.Begin),
           "your own code uses '" + T.Text.str() + "'");
}

/// Methods that are defined wholly inside an inactive #if arm.
void ClassReverter::visitInactiveMethods() {
  for (const auto &[Path, Regions] : All.Code.Inactive) {
    const SourceFile &File = *All.Code.Files.at(Path);
    for (Range Region : Regions) {
      bool IsInMethod = false;
      int Depth = 0;
      for (const Token &T : File.tokens(Region)) {
        IsInMethod |=
            Depth == 0 && !matchTokens(File, T, Owner.Name + "::").empty();
        if (IsInMethod) {
          visit(File, T);
          Depth += (T.Text == "{") - (T.Text == "}");
          IsInMethod = Depth > 0 || (T.Text != "}" && T.Text != ";");
        }
      }
    }
  }
}

void ClassReverter::findOutsideUses(ArrayRef<const Class *> Family) {
  for (const Function *F : All.functions())
    if (!llvm::is_contained(Family, All.classOf(*F)))
      F->forEachNode([&](const Node &N) {
        if (N.Kind == Node::Field && N.Children[0].Kind != Node::This &&
            Members.contains(N.Name) && N.Holder == Owner.Name)
          refuse(F->File->place(N.Offset),
                 "your own code uses '" + N.Name + "'");
      });
}

/// The include goes once the file's last quantizer does, unless it is the
/// user's.
void removeInclude(const SourceFile &File, size_t RemovedMembers, Edits &Out) {
  size_t Mentions = llvm::count_if(File.tokens(), isQuantizerType);
  Range Own = surveyIncludes(File, File.text().find(Marker)).Own;
  if (Mentions == RemovedMembers && !Own.empty() &&
      !File.text().contains(KeepInclude))
    Out.removeItem(File, Own);
}

} // namespace

Plan planRevert(const Index &All, const PlanOptions &Options) {
  Plan Result;
  Edits Removals;
  Leads Wanted(All);
  std::map<std::string, size_t> RemovedMembers;
  for (const Class &C : llvm::make_second_range(All.Code.Classes)) {
    std::vector<AddedBlock> Blocks = findAddedBlocks(All, C);
    if (Blocks.empty() || !Options.IsSelected(C.QualifiedName))
      continue;
    Wanted.addOwner(C);
    ClassReverter Reverter(All, C, Blocks);
    if (Reverter.Removals.touchesExcluded(Options))
      continue;
    if (auto Why = Reverter.Removals.whyLocked(All.Code, Options))
      Reverter.Problem = {
          finding::NotEditable, C.File->place(C.Bytes.Begin),
          fmt::format("'{}' is not reverted: {}", C.QualifiedName, *Why)};
    if (Reverter.Problem) {
      Result.Findings.push_back(*Reverter.Problem);
      continue;
    }
    Removals.merge(std::move(Reverter.Removals));
    for (const AddedBlock &Block : Blocks)
      RemovedMembers[C.File->path()] += Block.Members.size();
  }
  for (const auto &[Path, Count] : RemovedMembers)
    removeInclude(*All.Code.Files.at(Path), Count, Removals);
  Result.Files = Removals.finish(All.Code);
  Result.Leads = Wanted.finish();
  return Result;
}

} // namespace attnquant
