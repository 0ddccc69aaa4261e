#include "Plan/Revert.h"

#include "Edit/Buffers.h"
#include "Edit/Include.h"
#include "Edit/Removal.h"
#include "Plan/Owners.h"

#include <fmt/format.h>

using llvm::ArrayRef;
using llvm::StringRef;

namespace attnquant {

namespace finding {
constexpr FindingKind RevertBlocked{
    "revert-blocked", Severity::Warning,
    "remove your own uses of the quantizers, and name every source of the "
    "class or use -p; or remove the rest by hand"};
} // namespace finding

namespace {

/// The revert of one class, which happens whole or not at all.
struct Job {
  Edits Removals;
  bool IsWanted = false;
  std::optional<Finding> Problem;
  /// The calls that stay if it does not happen.
  std::vector<Place> Calls;
  llvm::StringSet<> Called;

  bool happens() const { return IsWanted && !Problem; }
};

class Reverter {
public:
  Reverter(ArrayRef<UnitFiles> Units,
           const std::set<const SourceFile *> &Chosen,
           const PlanOptions &Options)
      : Units(Units), Code(Units), Classes(Code), Chosen(Chosen),
        Options(Options) {}

  Plan run();

private:
  void visit(const Outline &In);
  std::vector<const Owner *> visitMention(const Outline &In, const Token &Name);
  void checkDefinitions(const Owner &Class);
  void checkFiles(const Owner &Class);
  void holdTogether();
  void report(const Owner &Class);
  void removeInclude(const SourceFile &File, ArrayRef<const Owner *> Reverted);
  void removeBuffers();
  void refuse(const Owner &Class, Place Where, const std::string &Why,
              FindingKind Kind = finding::RevertBlocked);

  ArrayRef<UnitFiles> Units;
  Scopes Code;
  Owners Classes;
  const std::set<const SourceFile *> &Chosen;
  const PlanOptions &Options;
  std::map<const Owner *, Job> Jobs;
  /// The methods that are defined outside their class.
  std::multiset<std::pair<const Scope *, StringRef>> Defined;
  /// Classes of which any may own the member of one call.
  std::map<std::vector<const Owner *>, Place> Tied;
  Edits Removals;
  Plan Result;
};

Place placeOf(const Owner &Class) {
  return Class.File->place(Class.Class->Offset);
}

void Reverter::refuse(const Owner &Class, Place Where, const std::string &Why,
                      FindingKind Kind) {
  if (Job &Work = Jobs[&Class]; !Work.Problem)
    Work.Problem = {Kind, std::move(Where),
                    fmt::format("'{}' is not reverted: {}", Class.name(), Why)};
}

std::vector<const Owner *> Reverter::visitMention(const Outline &In,
                                                  const Token &Name) {
  const SourceFile &File = In.File;
  Place Where = File.place(Name.Bytes.Begin);
  Meaning Found = Classes.lookUp(In, Name);
  Edits Removal;
  Mention Kind = isQualified(File, Name) ? Mention::Other
                                         : removeMention(File, Name, Removal);
  if (Found.Candidates.empty() && !Found.MayBeUsers && Kind != Mention::Other &&
      Chosen.contains(&File) && !Options.IsExcluded(File.path()))
    Result.Findings.push_back(
        {finding::RevertBlocked, Where,
         fmt::format("'{}' is left: no file of this run declares it",
                     Name.Text.str())});

  for (const Owner *Class : Found.Candidates) {
    Job &Work = Jobs[Class];
    if (Kind == Mention::Other || Found.MayBeUsers) {
      refuse(*Class, Where, "your own code uses '" + Name.Text.str() + "'");
      continue;
    }
    Work.Removals.merge(Removal);
    Work.Calls.push_back(Where);
    if (Kind == Mention::Call)
      Work.Called.insert(Name.Text);
  }
  if (Found.Candidates.size() > 1 && Kind != Mention::Other)
    Tied.try_emplace(Found.Candidates, Where);
  return Found.Candidates;
}

void Reverter::visit(const Outline &In) {
  const SourceFile &File = In.File;
  for (const Scope &Body : In.Scopes)
    if (!Body.Qualifier.empty())
      for (const Scope *Class : Code.classesNamed(Body.Qualifier, Body))
        Defined.emplace(Class, Body.Name);

  // Backwards, since a capture belongs with the call that follows it.
  std::vector<const Owner *> OfNextCall;
  for (const Token &T : llvm::reverse(File.tokens())) {
    if (Classes.isMention(File, T))
      if (std::vector<const Owner *> Found = visitMention(In, T);
          !Found.empty())
        OfNextCall = std::move(Found);
    if (T.Text != CaptureMarker || File.before(T).Text != "this")
      continue;
    if (const Owner *Class =
            OfNextCall.empty() ? Classes.around(In.scopeOf(T)) : nullptr)
      OfNextCall = {Class};
    for (const Owner *Class : OfNextCall) {
      removeCapture(File, T, Jobs[Class].Removals);
      Jobs[Class].Calls.push_back(File.place(T.Bytes.Begin));
    }
  }
}

/// A source that is not in the run may use the members too.
void Reverter::checkDefinitions(const Owner &Class) {
  const Job &Work = Jobs[&Class];
  bool IsUnused =
      llvm::any_of(Class.Added.Members, [&](const DeclaredMember &M) {
        return !Work.Called.contains(M.Is.Name);
      });
  bool IsCloneable =
      llvm::any_of(Code.withBases(*Class.Class), [](const Scope *Each) {
        return llvm::any_of(Each->Bases, [](StringRef Base) {
          return lastName(Base) == "Cloneable";
        });
      });
  llvm::StringMap<size_t> Overloads;
  for (const std::string &Method : Class.Class->Undefined) {
    bool Attaches = Method == "operator=" || (Method == "reset" && IsCloneable);
    if ((IsUnused || Attaches) &&
        ++Overloads[Method] > Defined.count({Class.Class, Method}))
      refuse(Class, placeOf(Class),
             "the definition of '" + Method + "' is not in this run");
  }
}

void Reverter::checkFiles(const Owner &Class) {
  Job &Work = Jobs[&Class];
  Work.IsWanted = Chosen.contains(Class.File) &&
                  Options.IsSelected(Class.name()) &&
                  !Work.Removals.touchesExcluded(Options);
  if (std::optional<std::string> Why = Work.Removals.whyLocked({}, Options))
    refuse(Class, placeOf(Class), *Why, finding::NotEditable);
}

void Reverter::holdTogether() {
  auto Happens = [&](const Owner *Class) { return Jobs[Class].happens(); };
  for (bool IsChanged = true; std::exchange(IsChanged, false);)
    for (const auto &[Candidates, Where] : Tied)
      if (!llvm::all_of(Candidates, Happens))
        for (const Owner *Class :
             llvm::make_filter_range(Candidates, Happens)) {
          refuse(*Class, Where,
                 "this call may be its own, or that of a class that stays");
          IsChanged = true;
        }
}

void Reverter::report(const Owner &Class) {
  const Job &Work = Jobs[&Class];
  const SourceFile &File = *Class.File;
  for (const Token *Name : Class.Added.Doubtful)
    Result.Findings.push_back(
        {finding::RevertBlocked, File.place(Name->Bytes.Begin),
         fmt::format(
             "'{}' is left, with its calls: it may have been written by hand",
             Name->Text.str())});
  if (!Work.Problem)
    return;
  std::map<std::pair<std::string, unsigned>, Note> Left;
  auto Add = [&](const Place &Where, const char *Message) {
    Left.try_emplace({Where.File, Where.Line}, Note{Where, Message});
  };
  for (const DeclaredMember &M : Class.Added.Members)
    Add(File.place(M.Bytes.Begin), "this member is left");
  for (const Place &Call : Work.Calls)
    Add(Call, "this use is left");
  Finding Problem = *Work.Problem;
  llvm::append_range(Problem.Notes, llvm::make_second_range(Left));
  Result.Findings.push_back(std::move(Problem));
}

/// The include goes once no quantizer needs it, unless it is the user's.
void Reverter::removeInclude(const SourceFile &File,
                             ArrayRef<const Owner *> Reverted) {
  std::set<unsigned> Removed;
  for (const Owner *Class : Reverted)
    for (const DeclaredMember &M : Class->Added.Members)
      for (const Token &T : File.tokens(M.Bytes))
        Removed.insert(T.Bytes.Begin);
  bool IsProvided = false;
  for (const Token &T : File.tokens()) {
    IsProvided |=
        !matchTokens(File, T, "#include <attnquant/attnquant.h>").empty();
    std::optional<MarkerComment> Comment = readMarker(File, T);
    if ((Comment && Comment->KeepsInclude) ||
        (isQuantizerType(T) && !IsProvided && !Removed.contains(T.Bytes.Begin)))
      return;
  }
  unsigned Offset =
      Reverted.front()->Added.Markers.front().Pieces.front().Begin;
  if (IncludeSurvey Runtime = Includes(File).seenFrom(Offset);
      Runtime.hasOwnBefore(Offset))
    Removals.removeItem(File, Runtime.Own);
}

/// A buffer may serve any packed quantizer that it is compiled with, so its
/// call goes with the last of them.
void Reverter::removeBuffers() {
  std::map<const SourceFile *, size_t> Packed;
  for (const Outline &In : Code.Outlines)
    Packed[&In.File] = In.File.text().count("kPacked");
  for (const Owner &Class : Classes.All)
    for (const DeclaredMember &M : Class.Added.Members)
      Packed[Class.File] -=
          Jobs[&Class].happens() && M.Is.Argument == PackedArgument;
  for (const Outline &In : Code.Outlines) {
    const SourceFile &File = In.File;
    if (!File.text().contains(PackableHeader) || !Chosen.contains(&File) ||
        Options.IsExcluded(File.path()) || Packed[&File] != 0 ||
        llvm::any_of(Code.companions(File), [&](const SourceFile *Other) {
          return Packed[Other] != 0;
        }))
      continue;
    if (std::optional<std::string> Why = Options.WhyLocked(File.path()))
      Result.Findings.push_back(
          {finding::NotEditable, File.place(File.text().find(PackableHeader)),
           "the calls of attnquant::packable are left: this file " + *Why});
    else
      removePackables(File, Removals);
  }
}

Plan Reverter::run() {
  for (const Outline &In : Code.Outlines)
    visit(In);
  for (const Owner &Class : Classes.All) {
    removeMembers(*Class.File, Class.Added, Jobs[&Class].Removals);
    checkFiles(Class);
    checkDefinitions(Class);
  }
  holdTogether();

  llvm::MapVector<const SourceFile *, std::vector<const Owner *>> Reverted;
  for (const Owner &Class : Classes.All) {
    Job &Work = Jobs[&Class];
    if (Work.IsWanted)
      report(Class);
    if (Work.happens()) {
      Removals.merge(std::move(Work.Removals));
      Reverted[Class.File].push_back(&Class);
    }
  }
  for (const auto &[File, Own] : Reverted)
    removeInclude(*File, Own);
  removeBuffers();

  Program Texts;
  for (const UnitFiles &Unit : Units)
    for (const FileRef &File : Unit)
      Texts.Files.try_emplace(File->path(), File);
  Result.Files = Removals.finish(Texts);
  llvm::stable_sort(Result.Findings, [](const Finding &A, const Finding &B) {
    return A.Where < B.Where;
  });
  return std::move(Result);
}

} // namespace

Plan planRevert(ArrayRef<UnitFiles> Units,
                const std::set<const SourceFile *> &Chosen,
                const PlanOptions &Options) {
  return Reverter(Units, Chosen, Options).run();
}

} // namespace attnquant
