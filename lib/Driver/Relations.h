// Which other units may bear on a file, judged from text alone. Each answer
// errs towards too many, which costs only a parse.

#ifndef ATTNQUANT_DRIVER_RELATIONS_H
#define ATTNQUANT_DRIVER_RELATIONS_H

#include "Base/Types.h"
#include "Driver/Workers.h"
#include "Parse/Scan.h"
#include "Parse/Survey.h"
#include "Parse/Words.h"

#include "llvm/ADT/MapVector.h"

#include <deque>

namespace attnquant::driver {

struct Unit {
  Command How;
  std::optional<Reach> Surveyed = {};
  std::optional<Scan> Scanned = {};
  /// The user named it, or a file that only it brings in.
  bool Selected = false;
  bool Wanted = false;
  bool Parsed = false;
  /// Those of its parse.
  std::optional<std::string> Errors = {};
};

using FileSet = llvm::SetVector<const InputFile *>;

class Relations {
public:
  Relations(std::deque<Unit> &Units, Sources &Files, Workers &Threads,
            std::string Root)
      : Units(Units), Files(Files), Threads(Threads), Root(std::move(Root)) {}

  /// Surveys the units that have not been. The other methods call it.
  void surveyAll();

  /// The units that may include File, the likeliest first.
  std::vector<Unit *> includers(const InputFile &File);

  /// The files that may hold attention for a class that one of Own declares or
  /// defines, or for a function that one of Seen calls.
  FileSet attentionFor(const FileSet &Own, const FileSet &Seen);

  /// The files that the leads may point to, among those not in Parsed.
  FileSet targetsOf(llvm::ArrayRef<Lead> Hints, const FileSet &Parsed);

private:
  struct Definers {
    llvm::StringSet<> Names;
    llvm::StringMap<FileSet> ByName;

    void add(const llvm::StringSet<> &Defined, const InputFile *File);
    /// The files that define a name that File spells.
    FileSet namedIn(const InputFile &File) const;
  };

  void findCarriers();
  void findChildWalkers();
  FileSet usersOf(const Lead &Hint, const FileSet &Parsed);
  const DefinedNames &definitions(const InputFile &File);
  /// File spells the names of the lead.
  bool mayAnswer(const InputFile &File, const Lead &Hint);
  bool seenTogether(const InputFile &File, llvm::StringRef Other);

  std::deque<Unit> &Units;
  Sources &Files;
  Workers &Threads;
  std::string Root;
  /// Every file of every unit, with the units that may include it.
  llvm::MapVector<const InputFile *, std::vector<Unit *>> Index;
  std::map<const InputFile *, DefinedNames> Defined;

  size_t FilesConsidered = 0;
  /// Each with the next file on its way to the attention; null at the end.
  llvm::MapVector<const InputFile *, const InputFile *> Carriers;
  /// The carriers whose free functions a file may call.
  llvm::DenseMap<const InputFile *, FileSet> Callees;
  /// The classes of the files that have the words for attention.
  Definers Classes;

  size_t FilesWalked = 0;
  /// The files that go through children, each with those that may hand it a
  /// module.
  llvm::MapVector<const InputFile *, FileSet> ChildWalkers;
};

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_RELATIONS_H
