#include "Driver/Mirror.h"

#include "Base/Paths.h"
#include "Driver/MirrorText.h"
#include "Driver/Write.h"
#include "Parse/MirrorLayout.h"
#include "Parse/Survey.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/xxhash.h"

#include <fmt/format.h>

#include <fcntl.h>
#include <set>
#include <sys/stat.h>

using namespace llvm;

namespace attnquant::driver {
namespace {

struct Member {
  const Command *How;
  /// Compiled from its copy. The others only end up in the same program.
  bool Mirrored;
  Reach Users = {};
};

std::string escapeForMake(StringRef Path) {
  std::string Result;
  for (char Byte : Path) {
    if (Byte == ' ' || Byte == '#')
      Result += '\\';
    else if (Byte == '$')
      Result += '$';
    Result += Byte;
  }
  return Result;
}

/// Include folders cannot steer the compiler to the copies, because a quoted
/// #include looks beside its own file first. So each #include of a copied file
/// is changed to name the copy, and any other name of a file beside the
/// original to its whole path.
class Mirror {
public:
  Mirror(const Session &Run, const Analysis &Found)
      : Run(Run), Found(Found),
        Layout{realPath(Run.Asked.OutputDir), Run.Scope.root()} {}

  Error write() {
    gatherMembers();
    chooseCopies();
    if (Error Problem = guardUsersFiles())
      return Problem;
    if (Error Problem = guardLayouts())
      return Problem;
    if (Error Problem = guardEdits())
      return Problem;
    if (Error Problem = writeCopies())
      return Problem;
    return Run.Asked.Stamp.empty() ? Error::success() : writeStamp();
  }

private:
  bool forCMake() const { return !Run.Asked.CMakeTargets.empty(); }
  bool isEdited(const InputFile *File) const {
    return Found.Result.Files.contains(File->Path);
  }

  void gatherMembers() {
    if (forCMake()) {
      for (const Command &How : Run.Database.listed())
        if (is_contained(Run.Asked.CMakeTargets, How.Target))
          Members.push_back({&How, Run.isMirrored(How)});
    } else {
      for (const Unit &Each : Found.Units)
        Members.push_back({&Each.How, Each.Selected || Each.Parsed});
    }

    Run.Threads.forEach("reading", Members.size(), [&](size_t I) {
      Members[I].Users = survey(*Members[I].How, Run.Files, Layout.Root);
    });

    if (forCMake())
      return;
    for (Member &Each : Members)
      Each.Mirrored |= any_of(Each.Users.Files, [&](const InputFile *File) {
        return isEdited(File);
      });
    erase_if(Members, [](const Member &Each) { return !Each.Mirrored; });
  }

  /// Adds the files that Start's include, or those that include one of them.
  void spread(FileSet &Start, bool Upward) const {
    for (size_t Before = -1;
         std::exchange(Before, Start.size()) != Start.size();)
      for (const Inclusion &Step : Inclusions)
        if (Step.From && Start.contains(Upward ? Step.To : Step.From))
          Start.insert(Upward ? Step.From : Step.To);
  }

  void chooseCopies() {
    FileSet Affected, Pinned;
    DenseSet<std::tuple<const IncludeLine *, const InputFile *, unsigned>>
        Known;
    for (const Member &Each : Members) {
      if (!Each.Mirrored)
        continue;
      Copies.set_union(Each.Users.Files);
      for (const Inclusion &Step : Each.Users.Inclusions)
        if (Known.insert({Step.Line, Step.To, Step.System}).second)
          Inclusions.push_back(Step);
      for (const auto &[Asked, Path] : Each.Users.Probes)
        Answers[Asked].insert(Path);
    }
    for (const Inclusion &Step : Inclusions)
      if (Step.Line)
        Targets[Step.Line].insert(Step.To);

    // A header that some unit reaches as the original must be the original
    // everywhere, or #pragma once would let it in twice. A system header must
    // stay one, and an #include_next goes by the folder that its file is in.
    for (const Inclusion &Step : Inclusions)
      if (!isRedirected(Step) || Step.System)
        Pinned.insert(Step.To);
    for (const InputFile *File : Copies)
      if (any_of(File->Includes, [](auto &Line) { return Line.Next; }))
        Pinned.insert(File);
    spread(Pinned, /*Upward=*/false);
    for (const InputFile *File : Copies)
      if (isEdited(File))
        Affected.insert(File);
    spread(Affected, /*Upward=*/true);
    Pinned.set_subtract(Affected);
    Inputs = Copies;
    Copies.set_subtract(Pinned);
    for (const Member &Each : Members) {
      if (Each.Mirrored && !Each.Users.Files.empty())
        Copies.insert(Each.Users.Files.front());
      Inputs.set_union(Each.Users.Files);
    }
  }

  /// A flag cannot be changed, nor a line that means different files to
  /// different units.
  bool isRedirected(const Inclusion &Step) const {
    return Step.Line && Targets.find(Step.Line)->second.size() == 1;
  }

  /// A rewritten file that the member would see as the original, and why.
  std::optional<std::pair<const InputFile *, std::string>>
  originalSeenBy(const Member &Each) const {
    auto Edited = [&](const FileSet &Files) -> const InputFile * {
      auto It = find_if(Files, [&](auto *File) { return isEdited(File); });
      return It == Files.end() ? nullptr : *It;
    };
    if (!Each.Mirrored) {
      const InputFile *File = Edited(Each.Users.Files);
      if (!File || isInactive(*File, Each))
        return std::nullopt;
      return {
          {File, fmt::format("it is not compiled from the mirror. List it as a "
                             "plain C++ source of '{0}', and call "
                             "attnquant_rewrite({0}) too",
                             Each.How->Target)}};
    }
    for (const Inclusion &Step : Each.Users.Inclusions) {
      if (isRedirected(Step))
        continue;
      FileSet Originals;
      Originals.insert(Step.To);
      spread(Originals, /*Upward=*/false);
      if (const InputFile *File = Edited(Originals))
        return {
            {File, Step.Line
                       ? "an #include in " + Step.From->Path +
                             " finds different files for different sources. "
                             "Give those files different names"
                       : "an -include flag or a precompiled header brings "
                         "it in. Take it out of there, and #include it"}};
    }
    return std::nullopt;
  }

  /// The survey also follows includes that an #if hides.
  bool isInactive(const InputFile &File, const Member &Each) const {
    if (Each.How->Kind != Language::Cxx ||
        any_of(Each.Users.Inclusions, [](auto &Step) { return Step.System; }))
      return false;
    Scan Exact = scan(*Each.How, Run.Files, FindPrefix::Never);
    return !Exact.Errors && !Exact.Users.Files.contains(&File);
  }

  Error guardUsersFiles() const {
    bool IsMirror = sys::fs::exists(Layout.markerPath());
    if (isBelow(Layout.Root, Layout.Folder) ||
        (!IsMirror && any_of(Inputs, [&](const InputFile *File) {
          return isBelow(File->Path, Layout.Folder);
        })))
      return failure("--output-dir " + Run.Asked.OutputDir +
                     " holds sources; name a folder of its own");
    for (const InputFile *File : Copies)
      if (std::string Copy = Layout.copyOf(File->Path);
          !IsMirror && sys::fs::exists(Copy))
        return failure("--output-dir would overwrite " + Copy +
                       ", which attnquant did not write");
    return Error::success();
  }

  Error guardLayouts() const {
    Error Problems = Error::success();
    for (const Member &Each : Members) {
      std::string Problem;
      if (auto Seen = originalSeenBy(Each))
        Problem = fmt::format(
            "{} would see the original of {}, which gives a class two layouts "
            "in one program: {}",
            Each.How->File, Seen->first->Path, Seen->second);
      else if (Each.Users.Files.empty() &&
               (Each.Mirrored || !Found.Result.Files.empty()))
        Problem = fmt::format(
            "cannot read {}. If it is generated, make the rewritten target "
            "depend on what generates it, with add_dependencies",
            Each.How->File);
      if (!Problem.empty())
        Problems = joinErrors(std::move(Problems), failure(Problem));
    }
    return Problems;
  }

  /// No edit may be reported and then left out.
  Error guardEdits() const {
    StringSet<> Copied;
    for (const InputFile *File : Copies)
      Copied.insert(File->Path);
    for (const auto &[Path, File] : Found.Result.Files)
      if (!Copied.contains(Path))
        return failure("cannot tell which #include brings in " + Path +
                       ", so it cannot be mirrored. Name its folder with -I");
    return Error::success();
  }

  std::string textOf(const InputFile &File) const {
    FileEdit Copy{File.Text.str(), {}};
    if (isEdited(&File))
      Copy.Edits = Found.Result.Files.at(File.Path).Edits;
    std::string Own = Layout.copyOf(File.Path);
    for (const IncludeLine &Line : File.Includes) {
      auto It = Targets.find(&Line);
      if (It == Targets.end() || It->second.size() != 1)
        continue;
      const InputFile *To = It->second.front();
      std::string Name;
      if (Copies.contains(To))
        Name =
            relativePath(Layout.copyOf(To->Path), sys::path::parent_path(Own));
      else if (Line.Next ||
               (!Line.Angled &&
                holds(sys::path::parent_path(File.Path), Line.Name)))
        Name = To->Path;
      if (Name.empty())
        continue;
      unsigned Begin = Line.Next ? Line.Hash : Line.Begin;
      Copy.Edits.push_back({Begin, Line.End - Begin,
                            (Line.Next ? "#include \"" : "\"") + Name + '"'});
    }
    for (const Probe &Asked : File.Probes)
      if (auto It = Answers.find(&Asked); It != Answers.end() &&
                                          It->second.size() == 1 &&
                                          !It->second.begin()->empty())
        Copy.Edits.push_back({Asked.Begin, Asked.End - Asked.Begin,
                              '"' + *It->second.begin() + '"'});
    sort(Copy.Edits);
    return withLineMarks(File.Path, Copy);
  }

  /// The copy of a deleted file would still be found beside the other copies.
  Error removeCopiesOfDeleted(const InputFile &File) const {
    SmallVector<StringRef> Names;
    for (const IncludeLine &Line : File.Includes)
      Names.push_back(Line.Name);
    for (const Probe &Asked : File.Probes)
      Names.push_back(Asked.Name);
    std::string Folder = sys::path::parent_path(Layout.copyOf(File.Path)).str();
    for (StringRef Name : Names) {
      if (!holds(Folder, Name))
        continue;
      std::string Copy = realPath(joinPath(Folder, Name));
      if (!isBelow(Copy, Layout.Folder))
        continue;
      std::string Original = Layout.originalOf(Copy);
      if (sys::fs::exists(Original))
        continue;
      if (auto Text = MemoryBuffer::getFile(Copy);
          Text && isCopyOf(Original, (*Text)->getBuffer()))
        if (auto Problem = sys::fs::remove(Copy))
          return cannot("remove", Copy, Problem);
    }
    return Error::success();
  }

  Error writeCopies() {
    if (Error Problem =
            writeIfChanged(Layout.markerPath(), Layout.markerText()))
      return Problem;
    DenseMap<const InputFile *, uint64_t> Hashes;
    for (const InputFile *File : Copies) {
      std::string Text = textOf(*File);
      Hashes[File] = xxh3_64bits(Text);
      if (Error Problem = writeIfChanged(Layout.copyOf(File->Path), Text))
        return Problem;
      if (Error Problem = removeCopiesOfDeleted(*File))
        return Problem;
    }
    if (!forCMake())
      return Error::success();

    // Ninja decides what to rebuild before this step runs, and looks again only
    // at its declared outputs. The headers are not known then, so one file for
    // each source stands for them.
    std::map<std::string, std::string> Digests;
    for (const Member &Each : Members)
      if (Each.Mirrored)
        for (const InputFile *File : Each.Users.Files)
          Digests[Layout.copyOf(Each.How->File) + ".headers"] +=
              fmt::format("{:016x}\n", Hashes.lookup(File));
    for (const auto &[Path, Digest] : Digests)
      if (Error Problem = writeIfChanged(Path, Digest))
        return Problem;
    return Error::success();
  }

  Error writeStamp() const {
    const std::string &Stamp = Run.Asked.Stamp;
    std::string Rule = escapeForMake(Stamp) + ":", EmptyRules;
    for (const InputFile *File : Inputs) {
      Rule += " \\\n  " + escapeForMake(File->Path);
      // Without these, deleting a header stops Make.
      EmptyRules += escapeForMake(File->Path) + ":\n";
    }
    if (Error Problem = writeOutput(Stamp + ".d", Rule + "\n" + EmptyRules))
      return Problem;
    if (Error Problem = writeOutput(Stamp, ""))
      return Problem;
    // The time of the start, so that a file saved since then is newer.
    const timespec Times[] = {{0, UTIME_NOW}, Run.Start};
    if (utimensat(AT_FDCWD, Stamp.c_str(), Times, 0))
      return cannot("touch", Stamp, errnoAsErrorCode());
    return Error::success();
  }

  const Session &Run;
  const Analysis &Found;
  MirrorLayout Layout;
  std::vector<Member> Members;
  /// Those of the mirrored units, each once.
  std::vector<Inclusion> Inclusions;
  DenseMap<const IncludeLine *, FileSet> Targets;
  DenseMap<const Probe *, std::set<std::string>> Answers;
  FileSet Copies, Inputs;
};

} // namespace

Error writeMirror(const Session &Run, const Analysis &Found) {
  return Mirror(Run, Found).write();
}

} // namespace attnquant::driver
