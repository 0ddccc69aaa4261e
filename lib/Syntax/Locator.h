// Turns Clang's locations and declarations into files, offsets and ids.

#ifndef ATTNQUANT_SYNTAX_LOCATOR_H
#define ATTNQUANT_SYNTAX_LOCATOR_H

#include "Syntax/Extract.h"

#include "llvm/ADT/DenseMap.h"

namespace clang {
class CXXRecordDecl;
class FunctionDecl;
} // namespace clang

namespace attnquant {

class Locator {
public:
  /// Files and suppressed ranges are recorded in Result as they are met.
  Locator(const ParsedUnit &Unit, Program &Result)
      : Unit(Unit), Result(Result) {}

  clang::ASTContext &context() const { return Unit.Context; }

  /// Null unless it is a user's file.
  FileRef file(clang::SourceLocation Loc);
  /// In a macro's body, the offset of the macro's use.
  unsigned offset(clang::SourceLocation Loc) const;
  /// Empty unless it is in a user's file.
  Place place(clang::SourceLocation Loc);
  Range extent(clang::SourceRange Tokens) const;
  /// Empty unless the tokens are exactly one piece of File's text, without
  /// directives.
  Range exactRange(clang::SourceRange Tokens, const SourceFile &File);
  std::optional<unsigned> exactOffset(clang::SourceLocation Loc,
                                      const SourceFile &File);
  bool isInMacroBody(clang::SourceLocation Loc) const;
  bool isStringized(clang::SourceLocation Loc) const;

  /// Suppresses Whole if `attnquant: off` marks a line of Head.
  void noteSuppression(clang::SourceRange Head, clang::SourceRange Whole);

  /// Null unless a user's file declares it. Templates stand for their
  /// instantiations.
  std::shared_ptr<const Declaration> declaration(const clang::FunctionDecl &D);
  std::optional<ClassId> classId(const clang::CXXRecordDecl &D);

private:
  struct Entry {
    FileRef File;
    std::set<unsigned> SuppressedLines;
  };
  const Entry &entry(clang::SourceLocation Loc);

  const ParsedUnit &Unit;
  Program &Result;
  std::map<clang::FileID, Entry> Entries;
  llvm::DenseMap<const clang::FunctionDecl *,
                 std::shared_ptr<const Declaration>>
      Declarations;
};

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_LOCATOR_H
