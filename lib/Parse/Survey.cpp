#include "Parse/Survey.h"

#include "Base/Paths.h"

#include "llvm/Support/Path.h"

using namespace llvm;

namespace attnquant::driver {
namespace {

class Surveyor {
public:
  Surveyor(const Command &Unit, Sources &Files, StringRef Root)
      : Unit(Unit), Files(Files), Root(Root), View(Files.open(Unit.Directory)) {
    for (StringRef Flag : {"-iquote", "-I", "-isystem", "-idirafter"})
      for (const std::string &Path : Unit.valuesOf(Flag))
        Folders.push_back({joinPath(Unit.Directory, Path), Flag == "-iquote",
                           Flag != "-iquote" && Flag != "-I"});
  }

  Reach run() {
    const InputFile *Main = Files.read(*View, Unit.File);
    if (!Main)
      return {};
    Result.Files.insert(Main);
    Pending.push_back({Main, Unit.File, false});
    for (const std::string &Name :
         expandForcedIncludes(Unit.valuesOf("-include"), Unit.Directory))
      follow(nullptr, nullptr, Name, {Unit.Directory, true, false});
    while (!Pending.empty()) {
      auto [File, Path, System] = Pending.pop_back_val();
      Folder Own{sys::path::parent_path(Path).str(), true, System};
      for (const IncludeLine &Line : File->Includes)
        if (Line.Name.empty())
          Result.Complete = false;
        else
          follow(File, &Line, Line.Name, Own);
    }
    return std::move(Result);
  }

private:
  struct Folder {
    std::string Path;
    bool QuotedOnly;
    bool System;
  };
  struct Visit {
    const InputFile *File;
    /// As it was found: a quoted include looks beside a link, not its target.
    std::string Path;
    bool System;
  };

  void follow(const InputFile *From, const IncludeLine *Line, StringRef Name,
              const Folder &Own) {
    auto Try = [&](const Folder &In) {
      if (In.QuotedOnly && Line && Line->Angled)
        return false;
      std::string Path = joinPath(In.Path, Name);
      if (auto Status = View->status(Path); !Status || Status->isDirectory())
        return false;
      if (Files.isLibTorch(Path) || Files.isRuntime(Path))
        return true;
      const InputFile *To = Files.read(*View, Path);
      bool System = In.System || Own.System;
      if (!To || (System && !isBelow(To->Path, Root)))
        return true;
      Result.Inclusions.push_back({From, Line, To, System});
      if (Result.Files.insert(To))
        Pending.push_back({To, Path, System});
      return true;
    };
    if (!Try(Own))
      (void)any_of(Folders, Try);
  }

  const Command &Unit;
  Sources &Files;
  StringRef Root;
  IntrusiveRefCntPtr<Snapshot> View;
  std::vector<Folder> Folders;
  SmallVector<Visit> Pending;
  Reach Result;
};

} // namespace

bool Reach::mayHoldAttention() const {
  return any_of(Files,
                [](const InputFile *File) { return File->MayHoldAttention; });
}

Reach survey(const Command &Unit, Sources &Files, StringRef Root) {
  return Surveyor(Unit, Files, Root).run();
}

} // namespace attnquant::driver
