#include "Driver/Trials.h"

#include "Base/Known.h"
#include "Edit/Spelling.h"
#include "Report/Apply.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace attnquant::driver {
namespace {

/// Moves the spots in an edited file back. Inserted text is where it went in.
void locateInOriginal(Errors &Found, const SourceFile &File,
                      ArrayRef<Edit> Insertions) {
  std::vector<unsigned> Ends;
  unsigned Inserted = 0;
  for (const Edit &Each : Insertions)
    Ends.push_back(Each.Offset + (Inserted += Each.Text.size()));
  for (CompileError &Error : Found)
    for (CompileError::Spot &At : Error.Spots) {
      if (At.Where.File != File.path())
        continue;
      size_t Passed = upper_bound(Ends, At.Offset) - Ends.begin();
      if (Passed > 0)
        At.Offset -= Ends[Passed - 1] - Insertions[Passed - 1].Offset;
      if (Passed < Insertions.size())
        At.Offset = std::min(At.Offset, Insertions[Passed].Offset);
      At.Where = File.place(At.Offset);
    }
}

/// From a transcript, its first line with an error.
CompileError firstErrorIn(StringRef Transcript) {
  for (StringRef Line : split(Transcript, '\n'))
    if (Line.contains("error: "))
      return {Line.split("error: ").second.str()};
  return {Transcript.str()};
}

std::optional<CompileError> firstUndisputed(const Errors &Found) {
  for (const CompileError &Each : Found)
    if (!Each.IsDisputed)
      return Each;
  return std::nullopt;
}

} // namespace

Trials::Trials(const Unit &Subject, const Program &Code, Sources &Files,
               Cache &Headers)
    : How(Subject.How), Code(Code), Files(Files),
      Scanned(Subject.Parsed ? known(Subject.Scanned)
                             : scan(How, Files, FindPrefix::Always)) {
  // A header that the unit finds in a system folder is the user's all the same.
  Scanned.Users.Files.set_union(known(Subject.Surveyed).Files);
  if (const auto &Transcript = Scanned.Errors ? Scanned.Errors : Subject.Errors)
    Broken = firstErrorIn(*Transcript);
  else
    Header = Headers.get(How, Scanned);
}

const Errors &Trials::run(const FileEdits &Changes) {
  std::map<std::string, std::vector<Edit>> Key;
  for (const InputFile *File : Scanned.Users.Files)
    if (auto It = Changes.find(File->Path); It != Changes.end())
      Key[File->Path] = It->second.Edits;
  auto [Result, IsNew] = Done.try_emplace(Key);
  if (!IsNew)
    return Result->second;

  std::map<std::string, std::string> Texts;
  for (const auto &[Path, Insertions] : Key)
    Texts[Path] = applyEdits(Changes.at(Path).Original, Insertions);
  Result->second = compile(How, Scanned, Files, Header, Texts);
  for (const auto &[Path, Insertions] : Key)
    if (auto File = Code.Files.find(Path); File != Code.Files.end())
      locateInOriginal(Result->second, *File->second, Insertions);
  return Result->second;
}

Errors Trials::errorsWith(const FileEdits &Changes) {
  if (Broken || run(Changes).empty())
    return {};
  // The precompiled header itself may be what the unit cannot bear.
  if (Header && firstUndisputed(run({}))) {
    Header = nullptr;
    Done.clear();
  }
  if ((Broken = firstUndisputed(run({}))))
    return {};
  std::set<ErrorId> Old = idsOf(run({}));
  Errors New = run(Changes);
  erase_if(New,
           [&](const CompileError &Each) { return Old.contains(idOf(Each)); });
  return New;
}

Errors Trials::errorsWithRuntime() {
  const InputFile &Main = *Scanned.Users.Files.front();
  Edit AtEnd{unsigned(Main.Text.size()), 0,
             ("\n\n" + attnquant::IncludeLine).str()};
  return errorsWith({{Main.Path, {Main.Text.str(), {AtEnd}}}});
}

} // namespace attnquant::driver
