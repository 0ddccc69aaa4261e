// The namespaces, classes and function bodies of a file, from its tokens alone.
// It needs no headers, covers every #if arm, and bears unbalanced braces.

#ifndef ATTNQUANT_SYNTAX_OUTLINE_H
#define ATTNQUANT_SYNTAX_OUTLINE_H

#include "Syntax/Source.h"

#include <deque>

namespace attnquant {

struct Scope {
  /// An Alias is a `using` or a `typedef`, with what it names as its Bases.
  enum Kinds { Namespace, Class, Alias, Block };
  Kinds Kind = Namespace;
  /// Null for the file.
  const Scope *Outer = nullptr;
  unsigned Offset = 0;
  /// Unqualified. For a Block, that of the function if it is one.
  std::string Name = {};
  /// Qualified, as far as the file shows. A Block has that of its Outer.
  std::string Path = {};
  /// The `a::B` of `a::B::f() {}`.
  std::string Qualifier = {};
  /// Each name in the list of bases; those in template arguments come last.
  std::vector<std::string> Bases = {};
  /// The methods that a class declares without a body.
  std::vector<std::string> Undefined = {};
};

/// `B` for `a::B`.
llvm::StringRef lastName(llvm::StringRef Path);

class Outline {
public:
  explicit Outline(const SourceFile &File);

  /// A function's parameters and initializers count as part of its body.
  const Scope &scopeOf(const Token &T) const {
    return *ByToken[&T - File.tokens().begin()];
  }

  const SourceFile &File;
  std::deque<Scope> Scopes;

private:
  friend class OutlineReader;
  std::vector<const Scope *> ByToken;
};

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_OUTLINE_H
