#include "Driver/Relations.h"

#include "Base/Known.h"

#include "llvm/Support/Path.h"

using namespace llvm;

namespace attnquant::driver {

void Relations::Definers::add(const StringSet<> &Defined,
                              const InputFile *File) {
  for (StringRef Name : Defined.keys()) {
    Names.insert(Name);
    ByName[Name].insert(File);
  }
}

FileSet Relations::Definers::namedIn(const InputFile &File) const {
  FileSet Result;
  for (const auto &Name : spelledWords(File.Text, Names))
    Result.set_union(ByName.at(Name.getKey()));
  return Result;
}

void Relations::surveyAll() {
  std::vector<Unit *> New;
  for (Unit &Each : Units)
    if (!Each.Surveyed)
      New.push_back(&Each);
  Threads.forEach("reading", New.size(), [&](size_t I) {
    New[I]->Surveyed = survey(New[I]->How, Files, Root);
  });
  for (Unit *Each : New)
    for (const InputFile *File : known(Each->Surveyed).Files)
      Index[File].push_back(Each);
}

std::vector<Unit *> Relations::includers(const InputFile &File) {
  surveyAll();
  std::vector<Unit *> Result = Index.lookup(&File);
  auto Rank = [&](const Unit *Each) {
    return std::tuple(Each->How.File != File.Path, !Each->Wanted,
                      sys::path::stem(Each->How.File) !=
                          sys::path::stem(File.Path),
                      Each->Surveyed->Files.size());
  };
  stable_sort(Result, [&](Unit *A, Unit *B) { return Rank(A) < Rank(B); });
  return Result;
}

const DefinedNames &Relations::definitions(const InputFile &File) {
  auto [It, IsNew] = Defined.try_emplace(&File);
  if (IsNew)
    It->second = definedNames(File.Text, isHeader(File.Path));
  return It->second;
}

bool Relations::seenTogether(const InputFile &File, StringRef Other) {
  return any_of(Index.find(&File)->second, [&](const Unit *Each) {
    return any_of(Each->Surveyed->Files,
                  [&](const InputFile *Near) { return Near->Path == Other; });
  });
}

/// A file carries attention if it has the words for it, or if it may call a
/// free function of a file that does.
void Relations::findCarriers() {
  surveyAll();
  if (std::exchange(FilesConsidered, Index.size()) == Index.size())
    return;
  Carriers.clear();
  Callees.clear();
  Classes = {};
  for (const auto &[File, Includers] : Index)
    if (File->MayHoldAttention) {
      Carriers.insert({File, nullptr});
      Classes.add(definitions(*File).Classes, File);
    }

  for (size_t Next = 0; Next < Carriers.size();) {
    Definers Functions;
    for (; Next < Carriers.size(); ++Next) {
      const InputFile *File = Carriers.begin()[Next].first;
      Functions.add(definitions(*File).Functions, File);
    }
    for (const auto &[File, Includers] : Index)
      for (const InputFile *Callee : Functions.namedIn(*File))
        if (Callee != File) {
          Carriers.insert({File, Callee});
          Callees[File].insert(Callee);
        }
  }
}

FileSet Relations::attentionFor(const FileSet &Own, const FileSet &Seen) {
  findCarriers();
  FileSet Result;
  for (const InputFile *Mine : Own)
    for (const InputFile *File : Classes.namedIn(*Mine))
      if (!isHeader(Mine->Path) || seenTogether(*File, Mine->Path))
        Result.insert(File);
  for (const InputFile *Caller : Seen)
    for (const InputFile *Callee : Callees.lookup(Caller))
      for (; Callee; Callee = Carriers.lookup(Callee))
        Result.insert(Callee);
  return Result;
}

/// A function that takes any Module needs no common header with the class.
void Relations::findChildWalkers() {
  if (std::exchange(FilesWalked, Index.size()) == Index.size())
    return;
  ChildWalkers.clear();
  Definers Functions;
  for (const InputFile *File : make_first_range(Index))
    if (walksChildren(File->Text)) {
      ChildWalkers[File].insert(File);
      if (takesAnyModule(File->Text))
        Functions.add(definitions(*File).Functions, File);
    }
  for (const InputFile *Caller : make_first_range(Index))
    for (const InputFile *File : Functions.namedIn(*Caller))
      ChildWalkers[File].insert(Caller);
}

static bool seeksUsers(const Lead &Hint) {
  return Hint.What == Lead::Wants::Includers ||
         Hint.What == Lead::Wants::ChildUses;
}

FileSet Relations::usersOf(const Lead &Hint, const FileSet &Parsed) {
  FileSet Result;
  auto SeesClass = [&](const InputFile *File) {
    return seenTogether(*File, Hint.DeclaredIn);
  };
  if (Hint.What == Lead::Wants::ChildUses) {
    findChildWalkers();
    for (const auto &[File, Reaching] : ChildWalkers)
      if (!Parsed.contains(File) && any_of(Reaching, SeesClass))
        Result.insert(File);
    return Result;
  }
  for (const auto &[File, Includers] : Index)
    if (File->Path == Hint.DeclaredIn)
      for (const Unit *Each : Includers)
        Result.insert(known(Each->Surveyed).Files.front());
  return Result;
}

bool Relations::mayAnswer(const InputFile &File, const Lead &Hint) {
  // A free function needs no common header: each source may declare it.
  bool MayDeclare = Hint.Class.empty() &&
                    (Hint.What == Lead::Wants::Definition
                         ? definitions(File).Functions.contains(Hint.Name)
                         : !isHeader(Hint.DeclaredIn));
  return MayDeclare || seenTogether(File, Hint.DeclaredIn);
}

FileSet Relations::targetsOf(ArrayRef<Lead> Hints, const FileSet &Parsed) {
  if (Hints.empty())
    return {};
  surveyAll();
  // Each file is read once for all the leads, of which there may be thousands.
  StringSet<> Names;
  for (const Lead &Hint : Hints)
    for (StringRef Name : {StringRef(Hint.Name), StringRef(Hint.Class)})
      if (!Name.empty() && !seeksUsers(Hint))
        Names.insert(Name);
  StringMap<FileSet> Spellers;
  for (const InputFile *File : make_first_range(Index))
    if (!Parsed.contains(File))
      for (const auto &Word : spelledWords(File->Text, Names))
        Spellers[Word.getKey()].insert(File);

  FileSet Result;
  for (const Lead &Hint : Hints) {
    if (seeksUsers(Hint)) {
      Result.set_union(usersOf(Hint, Parsed));
      continue;
    }
    const FileSet &WithName = Spellers[Hint.Name];
    for (const InputFile *File :
         Hint.Class.empty() ? WithName : Spellers[Hint.Class])
      if (WithName.contains(File) && !Result.contains(File) &&
          mayAnswer(*File, Hint))
        Result.insert(File);
  }
  return Result;
}

} // namespace attnquant::driver
