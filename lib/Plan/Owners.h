// The classes and functions that attnquant has given quantizers, and which of
// them a name in the code means, from tokens alone.

#ifndef ATTNQUANT_PLAN_OWNERS_H
#define ATTNQUANT_PLAN_OWNERS_H

#include "Edit/Additions.h"
#include "Syntax/Scopes.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"

namespace attnquant {

struct Owner {
  const Scope *Class;
  const SourceFile *File;
  Additions Added;
  bool IsFunction = false;

  /// As --class matches it. A method goes by its class.
  std::string name() const;
};

struct Meaning {
  /// Those whose member it may be.
  std::vector<const Owner *> Candidates;
  /// It may be something that the user declared.
  bool MayBeUsers = false;
};

/// Whether a class, or an object other than `this`, comes before Name.
bool isQualified(const SourceFile &File, const Token &Name);

class Owners {
public:
  explicit Owners(Scopes &Code);

  std::deque<Owner> All;

  /// Whether T may be the use of a member that attnquant added.
  bool isMention(const SourceFile &File, const Token &T) const;
  Meaning lookUp(const Outline &In, const Token &Name);
  /// The owner of the class that S is, or is part of; null if there is none.
  const Owner *around(const Scope &S);

private:
  void addOwners(const Outline &In);
  bool isOnlyProvider(const SourceFile &File) const;
  void addDeclarations(const Outline &In);
  Meaning findIn(llvm::ArrayRef<const Scope *> Classes,
                 llvm::StringRef Name) const;
  Meaning findInObject(const Outline &In, const Token &Object,
                       llvm::StringRef Name);
  Meaning findAnywhere(const SourceFile &File, const Token &Name,
                       bool IsOwn) const;

  Scopes &Code;
  llvm::DenseMap<const Scope *, const Owner *> ByClass;
  llvm::StringSet<> AddedNames;
  /// By name and scope: the owner, or null for a declaration of the user's.
  llvm::StringMap<llvm::MapVector<const Scope *, const Owner *>> Declared;
  llvm::DenseSet<const Token *> Declarators;
};

} // namespace attnquant

#endif // ATTNQUANT_PLAN_OWNERS_H
