#include "Edit/Edits.h"

#include "llvm/ADT/STLExtras.h"

namespace attnquant {

enum Phase { Closing, Between, Opening };

bool startsLine(const SourceFile &File, unsigned Offset) {
  return File.lineStart(Offset) + File.indentation(Offset).size() == Offset;
}

std::string memberIndentation(const Class &C) {
  if (C.LastMember && startsLine(*C.File, *C.LastMember))
    return C.File->indentation(*C.LastMember).str();
  return C.File->indentation(C.Bytes.Begin).str() + "  ";
}

void Edits::insertItems(const SourceFile &File, unsigned Before,
                        llvm::ArrayRef<Item> Items) {
  bool OnOwnLines = startsLine(File, Before);
  std::string Text;
  for (const Item &I : Items)
    Text += OnOwnLines ? I.Indentation + I.Text + File.newline(Before).str()
                       : I.Text + " ";
  insert(File, OnOwnLines ? File.lineStart(Before) : Before, std::move(Text));
}

void Edits::insert(const SourceFile &File, unsigned Offset, std::string Text) {
  if (!Text.empty())
    Files[File.path()].insert({Offset, {Between, 0}, 0, std::move(Text)});
}

void Edits::insertLast(const SourceFile &File, unsigned Offset,
                       std::string Text) {
  Files[File.path()].insert({Offset, {Between, 1}, 0, std::move(Text)});
}

void Edits::surround(const SourceFile &File, Range Bytes, bool IsInner,
                     std::string Open, std::string Close) {
  int64_t Size = 2 * int64_t{Bytes.End - Bytes.Begin} - IsInner;
  std::set<Piece> &Pieces = Files[File.path()];
  Pieces.insert({Bytes.Begin, {Opening, -Size}, 0, std::move(Open)});
  Pieces.insert({Bytes.End, {Closing, Size}, 0, std::move(Close)});
}

void Edits::removeItem(const SourceFile &File, Range Bytes) {
  Range Rest{Bytes.End, File.nextLineStart(Bytes.End)};
  if (startsLine(File, Bytes.Begin) && File.text(Rest).trim().empty())
    Bytes = {File.lineStart(Bytes.Begin), Rest.End};
  else if (File.text(Rest).starts_with(" "))
    ++Bytes.End;
  remove(File, Bytes);
}

void Edits::remove(const SourceFile &File, Range Bytes) {
  Files[File.path()].insert(
      {Bytes.Begin, {Between, 0}, Bytes.End - Bytes.Begin, ""});
}

std::optional<std::string> Edits::whyLocked(const Program &Code,
                                            const PlanOptions &Options) const {
  for (const std::string &Path : llvm::make_first_range(Files)) {
    if (Code.Changed.contains(Path))
      return Path + " changed while it was being read";
    if (std::optional<std::string> Why = Options.WhyLocked(Path))
      return Path + " " + *Why;
  }
  return std::nullopt;
}

bool Edits::touchesExcluded(const PlanOptions &Options) const {
  return llvm::any_of(llvm::make_first_range(Files), Options.IsExcluded);
}

std::vector<std::pair<llvm::StringRef, unsigned>> Edits::offsets() const {
  std::vector<std::pair<llvm::StringRef, unsigned>> Result;
  for (const auto &[Path, Pieces] : Files)
    for (const Piece &P : Pieces)
      Result.emplace_back(Path, P.Offset);
  return Result;
}

void Edits::merge(Edits Other) {
  for (auto &[Path, Pieces] : Other.Files)
    Files[Path].merge(Pieces);
}

std::map<std::string, FileEdit> Edits::finish(const Program &Code) const {
  std::map<std::string, FileEdit> Result;
  for (const auto &[Path, Pieces] : Files) {
    FileEdit &File = Result[Path];
    File.Original = Code.Files.at(Path)->text();
    for (const Piece &P : Pieces) {
      if (File.Edits.empty() ||
          (File.Edits.back().Offset != P.Offset &&
           File.Edits.back().Offset + File.Edits.back().Length <= P.Offset))
        File.Edits.push_back({P.Offset, 0, ""});
      // A removal may reach into another.
      Edit &Last = File.Edits.back();
      Last.Length = std::max(Last.Length, P.Offset + P.Length - Last.Offset);
      Last.Text += P.Text;
    }
  }
  return Result;
}

} // namespace attnquant
