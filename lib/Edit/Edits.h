// Insertions and removals that follow a file's own spacing and line endings.
// removeItem undoes insertItems, byte for byte.

#ifndef ATTNQUANT_EDIT_EDITS_H
#define ATTNQUANT_EDIT_EDITS_H

#include "Base/PlanOptions.h"
#include "Syntax/Program.h"

namespace attnquant {

class Edits {
public:
  /// A declaration, statement or comment, and its indentation on its own line.
  struct Item {
    std::string Indentation;
    std::string Text;
  };

  /// On lines of their own if Before starts its line, else in that line.
  void insertItems(const SourceFile &File, unsigned Before,
                   llvm::ArrayRef<Item> Items);
  void insert(const SourceFile &File, unsigned Offset, std::string Text);
  /// After anything else that goes there.
  void insertLast(const SourceFile &File, unsigned Offset, std::string Text);
  /// Of two pairs around the same bytes, one must be the inner.
  void surround(const SourceFile &File, Range Bytes, bool IsInner,
                std::string Open, std::string Close);

  void removeItem(const SourceFile &File, Range Bytes);
  void remove(const SourceFile &File, Range Bytes);

  /// Names a file of these edits that must be left alone, and says why.
  std::optional<std::string> whyLocked(const Program &Code,
                                       const PlanOptions &Options) const;
  bool touchesExcluded(const PlanOptions &Options) const;

  /// The file and the offset of each edit.
  std::vector<std::pair<llvm::StringRef, unsigned>> offsets() const;

  /// The same edit, made twice, counts once.
  void merge(Edits Other);
  std::map<std::string, FileEdit> finish(const Program &Code) const;

private:
  struct Piece {
    unsigned Offset;
    /// Among pieces at one offset: closing text, the innermost first; then
    /// items; then opening text, the outermost first.
    std::pair<int, int64_t> Order;
    unsigned Length;
    std::string Text;

    auto operator<=>(const Piece &) const = default;
  };
  std::map<std::string, std::set<Piece>> Files;
};

/// Whether only white space precedes Offset on its line.
bool startsLine(const SourceFile &File, unsigned Offset);
std::string memberIndentation(const Class &C);

} // namespace attnquant

#endif // ATTNQUANT_EDIT_EDITS_H
