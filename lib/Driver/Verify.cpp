#include "Driver/Verify.h"

#include "Base/Known.h"
#include "Driver/Passed.h"
#include "Driver/Trials.h"
#include "Plan/Rewrite.h"

#include <fmt/format.h>

using namespace llvm;

namespace attnquant::driver {
namespace {

constexpr FindingKind DoesNotCompile{
    "does-not-compile", Severity::Warning,
    "change the code that the error points to, wrap the operands by hand, or "
    "leave the class out with --exclude-class"};
constexpr FindingKind NotChecked{"not-checked", Severity::Remark,
                                 "compile this source yourself after the edit"};

/// Where the error is, and how the user's code leads there.
std::vector<Note> notesOn(const CompileError &Error) {
  std::vector<Note> Notes;
  if (Error.Spots.empty())
    return Notes;
  Notes.push_back({Error.Spots.front().Where, "the error is here"});
  auto Own =
      find_if(Error.Spots, std::mem_fn(&CompileError::Spot::InUsersFile));
  if (Own != Error.Spots.begin() && Own != Error.Spots.end())
    Notes.push_back({Own->Where, "it is reached from here"});
  return Notes;
}

Finding refusal(const Class &Owner, StringRef Source,
                const CompileError &Error) {
  return {DoesNotCompile, Owner.File->place(Owner.Bytes.Begin),
          fmt::format("'{}' is not quantized, because {} would not compile: {}",
                      Owner.QualifiedName, Source.str(), Error.Message),
          notesOn(Error)};
}

Finding unchecked(const Command &How, std::string_view Why,
                  std::vector<Note> Notes = {}) {
  return {NotChecked,
          {How.File, 1, 1},
          fmt::format(
              "the edits could not be checked in this source, because {}", Why),
          std::move(Notes)};
}

class Verifier {
public:
  Verifier(const Session &Run, UnitSet &Units, Cache &Headers,
           const Program &Code, Rewrite &Draft)
      : Run(Run), Units(Units), Headers(Headers), Code(Code), Draft(Draft),
        Passed(Run) {}

  std::vector<Finding> run() {
    for (const Class *Owner : Draft.owners())
      locate(*Owner);
    if (Changes.empty())
      return {};
    findAffected();
    // Leaving a class out changes other units too, so all are tried again.
    size_t RefusedBefore;
    do {
      RefusedBefore = Refused.size();
      Run.Threads.forEach("checking", Affected.size(),
                          [&](size_t I) { judge(Affected[I]); });
      for (Check &Each : Affected)
        refuseGuilty(Each);
    } while (Refused.size() > RefusedBefore);
    std::vector<std::string> Keys;
    for (const Check &Each : Affected)
      if (auto Error = Each.Parses ? Each.Parses->whyBroken() : std::nullopt)
        Findings.push_back(
            unchecked(Each.Subject->How,
                      "it does not compile without them: " + Error->Message,
                      notesOn(*Error)));
      else
        Keys.push_back(Each.Key);
    Passed.replaceWith(Keys);
    noteCuda();
    return std::move(Findings);
  }

private:
  struct Check {
    const Unit *Subject;
    /// The classes that edit its files and are not refused, in order.
    std::vector<const Class *> Classes;
    std::unique_ptr<Trials> Parses = {};
    Guilty Verdict = {};
    /// With the edits of Classes.
    std::string Key = {};
  };

  /// Notes the class's files, and the lines at which an error would suggest it.
  void locate(const Class &Owner) {
    Edits Own = Draft.edits(&Owner);
    auto Offsets = Own.offsets();
    if (Offsets.empty())
      return;
    Changes.push_back(&Owner);
    for (auto [Path, Offset] : Offsets) {
      const SourceFile &File = *Code.Files.at(Path.str());
      ByFile[Path].insert(Changes.size() - 1);
      ByLine[{File.path(), File.line(Offset)}].insert(&Owner);
    }
    const SourceFile &File = *Owner.File;
    for (unsigned Line = File.line(Owner.Bytes.Begin),
                  Last = File.line(Owner.Bytes.End);
         Line <= Last; ++Line)
      ByLine[{File.path(), Line}].insert(&Owner);
  }

  std::vector<const Class *> classesEditing(const FileSet &Files) const {
    std::set<size_t> Numbers;
    for (const InputFile *File : Files)
      if (auto It = ByFile.find(File->Path); It != ByFile.end())
        Numbers.insert(It->second.begin(), It->second.end());
    std::vector<const Class *> Classes;
    Classes.reserve(Numbers.size());
    for (size_t Number : Numbers)
      Classes.push_back(Changes[Number]);
    return Classes;
  }

  /// attnquant_rewrite compiles its other units from the original files.
  bool seesEdits(const Command &How) const {
    return !Run.forCMake() || Run.isMirrored(How);
  }

  void findAffected() {
    Units.Related.surveyAll();
    for (const Unit &Each : Units.All) {
      FileSet Files = known(Each.Surveyed).Files;
      if (Each.Scanned)
        Files.set_union(Each.Scanned->Users.Files);
      if (auto Classes = classesEditing(Files);
          !Classes.empty() && seesEdits(Each.How))
        Affected.push_back({&Each, std::move(Classes)});
    }
  }

  void noteCuda() {
    for (const Command &How : Run.Database.listed())
      if (How.Kind == Language::Cuda && seesEdits(How) &&
          any_of(classesEditing(survey(How, Run.Files, Run.Scope.root()).Files),
                 [&](const Class *Owner) { return !Refused.contains(Owner); }))
        Findings.push_back(unchecked(How, NoCuda));
  }

  FileEdits editsOf(const Check &Each, const BitVector &Made) {
    ClassSet Without;
    for (size_t I = 0; I < Each.Classes.size(); ++I)
      if (!Made[I])
        Without.insert(Each.Classes[I]);
    // The program lexes and indexes on first use.
    std::lock_guard Guard(Lock);
    return Draft.edits(Each.Classes, Without).finish(Code);
  }

  void judge(Check &Each) {
    erase_if(Each.Classes,
             [&](const Class *Owner) { return Refused.contains(Owner); });
    Each.Key = PassedUnits::keyOf(
        *Each.Subject, editsOf(Each, BitVector(Each.Classes.size(), true)));
    if (Each.Classes.empty() || Passed.contains(Each.Key))
      return;
    if (!Each.Parses)
      Each.Parses =
          std::make_unique<Trials>(*Each.Subject, Code, Run.Files, Headers);
    findGuilty(Each);
  }

  void findGuilty(Check &Each) {
    size_t Count = Each.Classes.size();
    auto Try = [&](const BitVector &Made) {
      return Each.Parses->errorsWith(editsOf(Each, Made));
    };

    // Each class needs the runtime's header, so if that is what fails, no trial
    // could tell them apart.
    if (Errors Found = Try(BitVector(Count, true));
        !Found.empty() && Count > 1 &&
        none_of(Found.front().Spots,
                std::mem_fn(&CompileError::Spot::InUsersFile)) &&
        idsOf(Each.Parses->errorsWithRuntime()).contains(idOf(Found.front()))) {
      for (size_t I = 0; I < Count; ++I)
        Each.Verdict.try_emplace(I, Found.front());
      return;
    }

    DenseMap<const Class *, size_t> Numbers;
    for (size_t I = 0; I < Count; ++I)
      Numbers[Each.Classes[I]] = I;
    Each.Verdict = blame(Count, Try, [&](const CompileError &Error) {
      std::vector<size_t> Suspects;
      for (const CompileError::Spot &At : Error.Spots)
        for (const Class *Owner : ByLine.lookup({At.Where.File, At.Where.Line}))
          if (auto It = Numbers.find(Owner); It != Numbers.end())
            Suspects.push_back(It->second);
      return Suspects;
    });
  }

  void refuseGuilty(Check &Each) {
    for (const auto &[I, Error] : std::exchange(Each.Verdict, {})) {
      const Class &Owner = *Each.Classes[I];
      if (!Refused.insert(&Owner).second)
        continue;
      Findings.push_back(refusal(
          Owner, shorten(Each.Subject->How.File, Run.Scope.root()), Error));
      Draft.refuse(Owner, Findings.back());
    }
  }

  const Session &Run;
  UnitSet &Units;
  Cache &Headers;
  const Program &Code;
  Rewrite &Draft;
  PassedUnits Passed;
  std::mutex Lock;

  /// The classes that have edits.
  std::vector<const Class *> Changes;
  StringMap<std::set<size_t>> ByFile;
  DenseMap<std::pair<StringRef, unsigned>, SmallPtrSet<const Class *, 2>>
      ByLine;
  std::vector<Check> Affected;
  ClassSet Refused;
  std::vector<Finding> Findings;
};

} // namespace

std::vector<Finding> verify(const Session &Run, UnitSet &Units, Cache &Headers,
                            const Program &Code, Rewrite &Draft) {
  return Verifier(Run, Units, Headers, Code, Draft).run();
}

} // namespace attnquant::driver
