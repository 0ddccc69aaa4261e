#include "Driver/Analyze.h"

#include "Base/Known.h"
#include "Base/Paths.h"
#include "Parse/MirrorLayout.h"
#include "Parse/Parse.h"
#include "Plan/Plan.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <fmt/format.h>

#include <set>

using namespace llvm;

namespace attnquant::driver {
namespace {

constexpr std::string_view NoCuda = "attnquant does not parse CUDA";

/// The source, with its macros and include folders.
std::vector<std::string> reading(const Command &How) {
  std::vector<std::string> Words = {How.File};
  for (StringRef Flag : {"-D", "-U", "-I", "-iquote", "-include"}) {
    Words.push_back(Flag.str());
    append_range(Words, How.valuesOf(Flag));
  }
  return Words;
}

class Analyzer {
public:
  explicit Analyzer(const Session &Run)
      : Run(Run), Units(Found.Units),
        Related(Units, Run.Files, Run.Threads, Run.Scope.root()) {
    if (!Run.Asked.CacheDir.empty())
      Headers.emplace(Run.Asked.CacheDir, Run.Files,
                      [&Run](const std::string &Text) {
                        Run.Threads.say("attnquant: warning: " + Text + "\n");
                      });
  }

  Expected<Analysis> run() {
    addListedUnits();
    if (!Run.Asked.Files.empty()) {
      if (Error Problem = selectNamed())
        return Problem;
    } else {
      selectListed();
    }

    PlanOptions Rules = Run.Scope.planOptions();
    Rules.Ops = Run.Asked.Ops;
    Rules.KvAtCache = Run.Asked.KvAtCache;
    Rules.WhyLocked = [this](const std::string &Path) {
      return whyLocked(Path);
    };
    std::set<Lead> Followed;
    while (parseWanted()) {
      Found.Result = plan(Code, Rules);
      for (const Lead &Hint : Found.Result.Leads)
        if (Followed.insert(Hint).second)
          for (const InputFile *File : Related.targetsOf(Hint, ParsedFiles))
            want(*File);
    }
    std::erase_if(Found.Result.Files,
                  [](const auto &File) { return File.second.Edits.empty(); });
    return std::move(Found);
  }

private:
  bool forCMake() const { return !Run.Asked.CMakeTargets.empty(); }

  Unit &add(Command How) {
    Unit &New = Units.emplace_back(Unit{std::move(How)});
    ByFile[New.How.File].push_back(&New);
    return New;
  }

  /// A source that is listed twice counts twice only if it may read
  /// differently.
  void addListedUnits() {
    std::set<std::vector<std::string>> Readings;
    for (bool Mirrored : {true, false})
      for (const Command &How : Run.Database.listed())
        if (How.Kind == Language::Cxx && Run.isMirrored(How) == Mirrored &&
            (!forCMake() || is_contained(Run.Asked.CMakeTargets, How.Target)) &&
            Readings.insert(reading(How)).second)
          add(How);
  }

  void noteSkipped(StringRef Path, std::string_view Reason) {
    Run.Threads.say(fmt::format("{}: note: skipped, because {}\n",
                                shorten(Path, realPath(".")), Reason));
  }

  void selectListed() {
    for (const Command &How : Run.Database.listed())
      if (How.Kind == Language::Cuda && !forCMake() &&
          !Run.Scope.isExcluded(How.File))
        noteSkipped(How.File, NoCuda);
    if (forCMake() || !Run.Asked.Excludes.empty())
      Related.surveyAll();
    for (Unit &Each : Units) {
      Each.Selected = forCMake() ? Run.isMirrored(Each.How)
                                 : sys::fs::exists(Each.How.File);
      if (!forCMake() && !Each.Selected)
        noteSkipped(Each.How.File, "it does not exist");
      if (forCMake() && Each.Selected)
        for (const InputFile *File : known(Each.Surveyed).Files)
          MirroredFiles.insert(File);
    }
    scanSelected();
    // Attention that the target only links would otherwise go unmentioned.
    if (forCMake())
      for (const InputFile *File :
           Related.attentionFor(MirroredFiles, MirroredFiles))
        if (!MirroredFiles.contains(File))
          want(*File);
  }

  /// A build runs the tool after every edit, and its compiler will report a
  /// missing header anyway, so there the survey is enough to pass a unit over.
  bool needsScan(const Unit &Each) const {
    if (!Run.Asked.Files.empty() ||
        (!forCMake() && !Run.Scope.isExcluded(Each.How.File)))
      return true;
    return any_of(Each.How.valuesOf("-D"),
                  [&](StringRef Macro) {
                    return Run.Files.mayHoldSites(Macro);
                  }) ||
           any_of(known(Each.Surveyed).Files, [&](const InputFile *File) {
             return File->MayHoldAttention && !Run.Scope.isExcluded(File->Path);
           });
  }

  void scanSelected() {
    std::vector<Unit *> Batch;
    for (Unit &Each : Units)
      if (Each.Selected && !Each.Scanned && needsScan(Each))
        Batch.push_back(&Each);
    Run.Threads.forEach("scanning", Batch.size(), [&](size_t I) {
      Batch[I]->Scanned =
          scan(Batch[I]->How, Run.Files,
               Headers ? FindPrefix::IfAttention : FindPrefix::Never);
    });
    // Guessed flags may well miss the headers of an unrelated file.
    for (Unit *Each : Batch)
      Each->Wanted |= known(Each->Scanned).MayHoldAttention ||
                      (known(Each->Scanned).Errors && !Each->How.Guessed);
  }

  Expected<FileSet> readNamed() {
    FileSet Named;
    auto View = Run.Files.open(realPath("."));
    for (const std::string &Name : Run.Asked.Files) {
      std::string Path = realPath(Name);
      if (auto Mirror = MirrorLayout::around(Path))
        Path = Mirror->originalOf(Path);
      auto Entry = View->getOrCreateFileSystemEntry(Path);
      if (!Entry)
        return cannot("read", Name, Entry.getError());
      if (Entry->isDirectory())
        return failure(Name + " is a folder; name files, or give -p alone for "
                              "every source in a compilation database");
      if (const InputFile *File = Run.Files.read(*View, Path))
        Named.insert(File);
    }
    return Named;
  }

  /// Without a database, the only way to the rest of a header's classes.
  void addSiblingSources(StringRef Header) {
    for (StringRef Extension : {".cpp", ".cc", ".cxx"}) {
      SmallString<256> Path(Header);
      sys::path::replace_extension(Path, Extension);
      std::string Real = realPath(Path);
      if (sys::fs::exists(Real) && !ByFile.contains(Real))
        add(Run.Database.unlisted(Real));
    }
  }

  /// Makes a unit of a file that no command lists or includes.
  void selectAlone(const InputFile &File) {
    auto Listed = find_if(Run.Database.listed(), [&](const Command &How) {
      return How.File == File.Path;
    });
    Command How = Listed != Run.Database.listed().end()
                      ? *Listed
                      : Run.Database.unlisted(File.Path);
    if (How.Kind == Language::Cxx)
      add(std::move(How)).Selected = true;
    else if (How.Kind == Language::Cuda)
      noteSkipped(File.Path, NoCuda);
    else if (File.MayHoldAttention)
      noteSkipped(File.Path,
                  "it is not C++ by its name, and no source includes it");
  }

  Error selectNamed() {
    auto Named = readNamed();
    if (!Named)
      return Named.takeError();
    bool HasDatabase = !Run.Database.path().empty();
    for (const InputFile *File : *Named)
      if (ByFile.contains(File->Path))
        for (Unit *Listed : ByFile[File->Path])
          Listed->Selected = true;
      else if (!HasDatabase && !isHeader(File->Path))
        selectAlone(*File);
    for (const InputFile *File : *Named)
      if (!HasDatabase && isHeader(File->Path))
        addSiblingSources(File->Path);
    for (const InputFile *File : *Named)
      if (!ByFile.contains(File->Path) &&
          (HasDatabase || isHeader(File->Path)) &&
          Related.includers(*File).empty())
        selectAlone(*File);
    scanSelected();
    for (const InputFile *File : *Named)
      wantIfRelevant(*File);
    return Error::success();
  }

  void wantIfRelevant(const InputFile &File) {
    if (Units.size() == 1 && Units.front().Selected &&
        Units.front().How.File == File.Path)
      return;
    FileSet Own, Seen;
    Own.insert(&File);
    Seen.insert(&File);
    for (Unit *Each : ByFile.lookup(File.Path))
      if (Each->Scanned)
        Seen.set_union(Each->Scanned->Users.Files);
    for (const InputFile *Other : Seen)
      if (sys::path::stem(Other->Path) == sys::path::stem(File.Path))
        Own.insert(Other);

    FileSet Relevant = Related.attentionFor(Own, Seen);
    for (const InputFile *Other : Relevant)
      want(*Other);
    if ((File.MayHoldAttention || !Relevant.empty()) && !want(File) &&
        !ByFile.contains(File.Path) && isHeader(File.Path)) {
      selectAlone(File);
      scanSelected();
    }
  }

  /// Picks the file's own units, or else one that really includes it.
  bool want(const InputFile &File) {
    bool Picked = false;
    for (Unit *Each : Related.includers(File)) {
      bool IsItself = Each->How.File == File.Path;
      if (Picked && !IsItself)
        break;
      if (!Each->Scanned)
        Each->Scanned = scan(Each->How, Run.Files,
                             Headers ? FindPrefix::Always : FindPrefix::Never);
      if (IsItself || Each->Scanned->Users.Files.contains(&File))
        Picked = Each->Wanted = true;
    }
    return Picked;
  }

  /// Returns whether there was anything to parse.
  bool parseWanted() {
    std::vector<Unit *> Batch;
    for (Unit &Each : Units)
      if (Each.Wanted && !std::exchange(Each.Parsed, true))
        Batch.push_back(&Each);

    // Results are taken in the order of the units, each as soon as it can be.
    std::vector<std::optional<Parsed>> Waiting(Batch.size());
    size_t Next = 0;
    std::mutex Lock;
    Run.Threads.forEach("parsing", Batch.size(), [&](size_t I) {
      Unit &Each = *Batch[I];
      if (Headers && !Each.Scanned->Shared && !Each.Scanned->MayHoldAttention)
        Each.Scanned = scan(Each.How, Run.Files, FindPrefix::Always);
      Parsed Result = parse(Each.How, *Each.Scanned, Run.Files,
                            Headers ? &*Headers : nullptr);
      std::lock_guard Guard(Lock);
      Waiting[I] = std::move(Result);
      for (; Next < Batch.size() && Waiting[Next]; ++Next)
        take(*Batch[Next], *std::exchange(Waiting[Next], std::nullopt));
    });
    return !Batch.empty();
  }

  void take(const Unit &Each, Parsed Result) {
    const Scan &Scanned = known(Each.Scanned);
    if (!Result.Errors) {
      Code.merge(std::move(Result.Code));
      ParsedFiles.set_union(Scanned.Users.Files);
      return;
    }
    if (Run.Scope.isExcluded(Each.How.File))
      return;
    Found.Failed = true;
    std::string Name = shorten(Each.How.File, realPath("."));
    std::string Text = *Result.Errors;
    if (Scanned.Settings && !Scanned.IgnoredFlags.empty())
      Text += "attnquant: note: Clang refused some of the flags:\n" +
              Scanned.IgnoredFlags;
    if (Each.How.Guessed)
      Text += fmt::format("attnquant: note: {} is not in {}, so its flags are "
                          "a guess\n",
                          Name, Run.Database.path());
    Run.Threads.say(Text + "attnquant: error: cannot parse " + Name +
                    ", so it is left alone\n");
    // It may hold the rest of a class that its headers declare.
    if (!Scanned.Users.Files.empty() &&
        Scanned.Users.Files[0]->MayHoldAttention)
      for (const InputFile *File : Scanned.Users.Files)
        BrokenBy.try_emplace(File->Path, Name);
  }

  std::optional<std::string> whyLocked(const std::string &Path) const {
    if (auto Reason = Run.Scope.whyLocked(Path))
      return Reason;
    if (auto It = BrokenBy.find(Path); It != BrokenBy.end())
      return "is part of " + It->second + ", which does not compile";
    if (forCMake() && none_of(MirroredFiles, [&](const InputFile *File) {
          return File->Path == Path;
        }))
      return "belongs to a target that attnquant_rewrite was not called on";
    return std::nullopt;
  }

  const Session &Run;
  Analysis Found;
  std::deque<Unit> &Units;
  StringMap<SmallVector<Unit *, 1>> ByFile;
  Relations Related;
  std::optional<Cache> Headers;
  Program Code;
  FileSet ParsedFiles;
  FileSet MirroredFiles;
  StringMap<std::string> BrokenBy;
};

} // namespace

bool Session::isMirrored(const Command &Unit) const {
  return !Asked.CMakeTargets.empty() && !Unit.Mirror.empty() &&
         Unit.Mirror == realPath(Asked.OutputDir);
}

Expected<Analysis> analyze(const Session &Run) { return Analyzer(Run).run(); }

} // namespace attnquant::driver
