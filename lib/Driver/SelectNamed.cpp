#include "Driver/Select.h"
#include "Parse/MirrorLayout.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace attnquant::driver {
namespace {

Expected<FileSet> readNamed(const Session &Run) {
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
void addSiblingSources(const Session &Run, UnitSet &Units, StringRef Header) {
  for (StringRef Extension : {".cpp", ".cc", ".cxx"}) {
    SmallString<256> Path(Header);
    sys::path::replace_extension(Path, Extension);
    std::string Real = realPath(Path);
    if (sys::fs::exists(Real) && Units.compiling(Real).empty())
      Units.add(Run.Database.unlisted(Real));
  }
}

/// Makes a unit of a file that no command lists or includes.
void selectAlone(const Session &Run, UnitSet &Units, const InputFile &File) {
  auto Listed = find_if(Run.Database.listed(), [&](const Command &How) {
    return How.File == File.Path;
  });
  Command How = Listed != Run.Database.listed().end()
                    ? *Listed
                    : Run.Database.unlisted(File.Path);
  if (How.Kind == Language::Cxx)
    Units.add(std::move(How)).Selected = true;
  else if (How.Kind == Language::Cuda)
    Units.noteSkipped(File.Path, NoCuda);
  else if (File.MayHoldAttention)
    Units.noteSkipped(File.Path,
                      "it is not C++ by its name, and no source includes it");
}

void wantIfRelevant(const Session &Run, UnitSet &Units, const InputFile &File) {
  if (Units.All.size() == 1 && Units.All.front().Selected &&
      Units.All.front().How.File == File.Path)
    return;
  FileSet Own, Seen;
  Own.insert(&File);
  Seen.insert(&File);
  for (Unit *Each : Units.compiling(File.Path))
    if (Each->Scanned)
      Seen.set_union(Each->Scanned->Users.Files);
  for (const InputFile *Other : Seen)
    if (sys::path::stem(Other->Path) == sys::path::stem(File.Path))
      Own.insert(Other);

  FileSet Relevant = Units.Related.attentionFor(Own, Seen);
  for (const InputFile *Other : Relevant)
    Units.want(*Other);
  if ((File.MayHoldAttention || !Relevant.empty()) && !Units.want(File) &&
      Units.compiling(File.Path).empty() && isHeader(File.Path)) {
    selectAlone(Run, Units, File);
    Units.scanSelected();
  }
}

} // namespace

Error selectNamed(const Session &Run, UnitSet &Units) {
  auto Named = readNamed(Run);
  if (!Named)
    return Named.takeError();
  bool HasDatabase = !Run.Database.path().empty();
  for (const InputFile *File : *Named)
    if (!Units.compiling(File->Path).empty())
      for (Unit *Listed : Units.compiling(File->Path))
        Listed->Selected = true;
    else if (!HasDatabase && !isHeader(File->Path))
      selectAlone(Run, Units, *File);
  for (const InputFile *File : *Named)
    if (!HasDatabase && isHeader(File->Path))
      addSiblingSources(Run, Units, File->Path);
  for (const InputFile *File : *Named)
    if (Units.compiling(File->Path).empty() &&
        (HasDatabase || isHeader(File->Path)) &&
        Units.Related.includers(*File).empty())
      selectAlone(Run, Units, *File);
  Units.scanSelected();
  for (const InputFile *File : *Named)
    wantIfRelevant(Run, Units, *File);
  return Error::success();
}

} // namespace attnquant::driver
