#include "Parse/Survey.h"

#include "Base/Paths.h"
#include "Parse/Scan.h"
#include "Parse/SearchPath.h"

#include "llvm/Support/Path.h"

using namespace llvm;

namespace attnquant::driver {
namespace {

using Kind = SearchFolder::Kind;

class Surveyor {
public:
  Surveyor(const Command &Unit, Sources &Files, StringRef Root)
      : Unit(Unit), Files(Files), Root(Root), View(Files.open(Unit.Directory)),
        Search(searchPathOf(Unit)), NeedsScanner(!Search.OnlyFolders) {}

  Reach run() {
    const InputFile *Main = Files.read(*View, Unit.File);
    if (!Main)
      return {};
    Result.Files.insert(Main);
    Pending.push_back({Main, sys::path::parent_path(Unit.File).str(), false});
    for (const std::string &Name : Search.Forced)
      follow({nullptr, Unit.Directory, false}, nullptr, Name);
    while (!Pending.empty())
      visit(Pending.pop_back_val());
    if (NeedsScanner) {
      Reach Exact = scan(Unit, Files, FindPrefix::Never).Users;
      Result.Files.set_union(Exact.Files);
      append_range(Result.Inclusions, Exact.Inclusions);
      append_range(Result.Probes, Exact.Probes);
    }
    return std::move(Result);
  }

private:
  struct Visit {
    /// Null for the flags.
    const InputFile *File;
    /// Where it was found: a quoted name is sought beside a link, not beside
    /// its target.
    std::string Folder;
    bool System;
  };

  void visit(const Visit &Here) {
    for (const IncludeLine &Line : Here.File->Includes)
      if (Line.Name.empty() || Line.Next)
        NeedsScanner = true;
      else
        follow(Here, &Line, Line.Name);
    for (const Probe &Asked : Here.File->Probes) {
      std::string Path = joinPath(Here.Folder, Asked.Name);
      if (Asked.Name.empty())
        NeedsScanner = true;
      else
        Result.Probes.push_back({&Asked, isFile(Path) ? Path : ""});
    }
  }

  bool isFile(StringRef Path) const {
    auto Status = View->status(Path);
    return Status && !Status->isDirectory();
  }

  void follow(const Visit &From, const IncludeLine *Line, StringRef Name) {
    auto Try = [&](const SearchFolder &In) {
      if (In.Is == Kind::Quoted && Line && Line->Angled)
        return false;
      std::string Path = joinPath(In.Path, Name);
      if (!isFile(Path))
        return false;
      if (In.Is == Kind::Compilers || Files.isLibTorch(Path) ||
          Files.isRuntime(Path))
        return true;
      const InputFile *To = Files.read(*View, Path);
      bool System = In.Is == Kind::System || From.System;
      if (!To || (System && !isBelow(To->Path, Root)))
        return true;
      Result.Inclusions.push_back({From.File, Line, To, System});
      if (Result.Files.insert(To))
        Pending.push_back({To, sys::path::parent_path(Path).str(), System});
      return true;
    };
    if (!Try({From.Folder, Kind::Quoted}))
      (void)any_of(Search.Folders, Try);
  }

  const Command &Unit;
  Sources &Files;
  StringRef Root;
  IntrusiveRefCntPtr<Snapshot> View;
  const SearchPath &Search;
  bool NeedsScanner;
  SmallVector<Visit> Pending;
  Reach Result;
};

} // namespace

Reach survey(const Command &Unit, Sources &Files, StringRef Root) {
  return Surveyor(Unit, Files, Root).run();
}

} // namespace attnquant::driver
