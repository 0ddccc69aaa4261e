// Name look-up across the outlines of files, without a compiler.

#ifndef ATTNQUANT_SYNTAX_SCOPES_H
#define ATTNQUANT_SYNTAX_SCOPES_H

#include "Syntax/Outline.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringMap.h"

namespace attnquant {

/// A source, and the users' files that it may include.
using UnitFiles = std::vector<FileRef>;

class Scopes {
public:
  explicit Scopes(llvm::ArrayRef<UnitFiles> Units);

  /// One for each file.
  std::deque<Outline> Outlines;

  const SourceFile &fileOf(const Scope &S) const;
  /// The files that some unit has together with File, which is among them.
  llvm::SetVector<const SourceFile *> companions(const SourceFile &File) const;
  bool areTogether(const SourceFile &One, const SourceFile &Other) const;

  /// The classes that Path may name in From: several if they cannot be told
  /// apart, as in two arms of an #if.
  std::vector<const Scope *> classesNamed(llvm::StringRef Path,
                                          const Scope &From) const;
  /// The classes whose names the code of S finds first: itself or, for a
  /// method's body, its class; then their bases.
  llvm::ArrayRef<const Scope *> withBases(const Scope &S);

private:
  /// Those of Candidates in the same file, or else in the same unit.
  std::vector<const Scope *>
  nearest(const llvm::StringMap<std::vector<const Scope *>> &Index,
          llvm::StringRef Key, const SourceFile &From) const;

  llvm::DenseMap<const SourceFile *, llvm::SetVector<const UnitFiles *>>
      UnitsOf;
  /// By the outermost scope.
  llvm::DenseMap<const Scope *, const SourceFile *> Files;
  llvm::StringMap<std::vector<const Scope *>> ByPath, ByName;
  llvm::DenseMap<const Scope *, std::vector<const Scope *>> Lineages;
};

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_SCOPES_H
