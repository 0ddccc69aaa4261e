#include "Driver/Analyze.h"

#include "Base/Known.h"
#include "Driver/Revert.h"
#include "Driver/Select.h"
#include "Driver/Verify.h"
#include "Parse/Parse.h"
#include "Plan/Plan.h"

#include <fmt/format.h>

#include <set>

using namespace llvm;

namespace attnquant::driver {
namespace {

class Analyzer {
public:
  explicit Analyzer(const Session &Run)
      : Run(Run), Units(Run),
        Headers(Run.Asked.CacheDir, Run.Files, [&Run](const std::string &Text) {
          Run.Threads.say("attnquant: warning: " + Text + "\n");
        }) {}

  Expected<Analysis> run() {
    if (Run.Asked.Files.empty())
      selectListed(Run, Units);
    else if (Error Problem = selectNamed(Run, Units))
      return Problem;
    for (const InputFile *File : Units.MirroredFiles)
      MirroredPaths.insert(File->Path);

    PlanOptions Rules = Run.Scope.planOptions();
    Rules.Ops = Run.Asked.Ops;
    Rules.KvAtCache = Run.Asked.KvAtCache;
    Rules.Pack = Run.Asked.Pack;
    Rules.WhyLocked = [this](const std::string &Path) {
      return whyLocked(Path);
    };
    if (Run.Asked.Revert)
      Found.Result = revert(Run, Units, Rules);
    // Only the last plan is worth compiling.
    auto Check = [&](ArrayRef<Lead> Leads, Rewrite &Draft) {
      follow(Leads);
      return any_of(Units.All, awaitsParse)
                 ? std::vector<Finding>()
                 : verify(Run, Units, Headers, Code, Draft);
    };
    while (!Run.Asked.Revert && parseWanted()) {
      Found.Result = plan(Code, Rules, Check);
      follow(Found.Result.Leads);
    }
    std::erase_if(Found.Result.Files,
                  [](const auto &File) { return File.second.Edits.empty(); });
    Found.Units = std::move(Units.All);
    return std::move(Found);
  }

private:
  static bool awaitsParse(const Unit &Each) {
    return Each.Wanted && !Each.Parsed;
  }

  void follow(ArrayRef<Lead> Leads) {
    std::vector<Lead> New;
    for (const Lead &Hint : Leads)
      if (Followed.insert(Hint).second)
        New.push_back(Hint);
    for (const InputFile *File : Units.Related.targetsOf(New, ParsedFiles))
      Units.want(*File);
  }

  /// Returns whether there was anything to parse.
  bool parseWanted() {
    std::vector<Unit *> Batch;
    for (Unit &Each : Units.All)
      if (Each.Wanted && !std::exchange(Each.Parsed, true))
        Batch.push_back(&Each);

    // Results are taken in the order of the units, each as soon as it can be.
    std::vector<std::optional<Parsed>> Waiting(Batch.size());
    size_t Next = 0;
    std::mutex Lock;
    Run.Threads.forEach("parsing", Batch.size(), [&](size_t I) {
      Unit &Each = *Batch[I];
      if (!Each.Scanned->Shared && !Each.Scanned->MayHoldAttention)
        Each.Scanned = scan(Each.How, Run.Files, FindPrefix::Always);
      Parsed Result = parse(Each.How, *Each.Scanned, Run.Files, Headers);
      std::lock_guard Guard(Lock);
      Waiting[I] = std::move(Result);
      for (; Next < Batch.size() && Waiting[Next]; ++Next)
        take(*Batch[Next], *std::exchange(Waiting[Next], std::nullopt));
    });
    return !Batch.empty();
  }

  void take(Unit &Each, Parsed Result) {
    const Scan &Scanned = known(Each.Scanned);
    if (!Result.Errors) {
      Code.merge(std::move(Result.Code));
      ParsedFiles.set_union(Scanned.Users.Files);
      return;
    }
    Each.Errors = Result.Errors;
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
    if (Run.forCMake() && !MirroredPaths.contains(Path))
      return "belongs to a target that attnquant_rewrite was not called on";
    return std::nullopt;
  }

  const Session &Run;
  Analysis Found;
  UnitSet Units;
  Cache Headers;
  Program Code;
  FileSet ParsedFiles;
  std::set<Lead> Followed;
  StringSet<> MirroredPaths;
  StringMap<std::string> BrokenBy;
};

} // namespace

Expected<Analysis> analyze(const Session &Run) { return Analyzer(Run).run(); }

} // namespace attnquant::driver
