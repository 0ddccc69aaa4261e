#include "Driver/Relations.h"

#include "llvm/Support/Path.h"

using namespace llvm;

namespace attnquant::driver {

void Relations::surveyAll() {
  std::vector<Unit *> New;
  for (Unit &Each : Units)
    if (!Each.Surveyed)
      New.push_back(&Each);
  Threads.forEach("reading", New.size(), [&](size_t I) {
    New[I]->Surveyed = survey(New[I]->How, Files, Root);
    if (!New[I]->Surveyed->Complete)
      New[I]->Surveyed->Files.set_union(
          scan(New[I]->How, Files, FindPrefix::Never).Users.Files);
  });
  for (Unit *Each : New)
    for (const InputFile *File : Each->Surveyed->Files)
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

FileSet Relations::attentionFor(const FileSet &Own, const FileSet &Seen) {
  surveyAll();
  // A file carries attention if it has the words for it, or if its free
  // functions may call those of a carrier, which it is then mapped to.
  MapVector<const InputFile *, const InputFile *> Carriers;
  for (const auto &[File, Includers] : Index)
    if (File->MayHoldAttention)
      Carriers.insert({File, nullptr});

  FileSet Result;
  for (const auto &[File, Callee] : Carriers) {
    const StringSet<> &Classes = definitions(*File).Classes;
    if (any_of(Own, [&, File = File](const InputFile *Mine) {
          return !spelledWords(Mine->Text, Classes).empty() &&
                 (!isHeader(Mine->Path) || seenTogether(*File, Mine->Path));
        }))
      Result.insert(File);
  }

  for (size_t Level = 0; Level < Carriers.size();) {
    StringSet<> Names;
    StringMap<SmallVector<const InputFile *, 1>> Definers;
    for (; Level < Carriers.size(); ++Level) {
      const InputFile *File = Carriers.begin()[Level].first;
      for (StringRef Name : definitions(*File).Functions.keys()) {
        Names.insert(Name);
        Definers[Name].push_back(File);
      }
    }
    for (const auto &[File, Includers] : Index)
      for (const auto &Name : spelledWords(File->Text, Names))
        for (const InputFile *Callee : Definers[Name.getKey()]) {
          Carriers.insert({File, Callee});
          if (Seen.contains(File) && Callee != File)
            for (; Callee; Callee = Carriers.lookup(Callee))
              Result.insert(Callee);
        }
  }
  return Result;
}

FileSet Relations::targetsOf(const Lead &Hint, const FileSet &Parsed) {
  surveyAll();
  FileSet Result;
  for (const auto &[File, Includers] : Index) {
    if (Parsed.contains(File) || !spells(File->Text, Hint.Name) ||
        (!Hint.Class.empty() && !spells(File->Text, Hint.Class)))
      continue;
    // A free function needs no common header: each source may declare it.
    bool Defines = definitions(*File).Functions.contains(Hint.Name);
    bool MayDeclare =
        Hint.Class.empty() &&
        (Hint.What == Lead::Wants::Definition ? Defines
                                              : !isHeader(Hint.DeclaredIn));
    if (MayDeclare || seenTogether(*File, Hint.DeclaredIn))
      Result.insert(File);
  }
  return Result;
}

} // namespace attnquant::driver
