// Follows a list of children from the call that makes it to all its uses.

#ifndef ATTNQUANT_SYNTAX_LISTUSES_H
#define ATTNQUANT_SYNTAX_LISTUSES_H

#include "Syntax/Rehearsal.h"

#include "clang/AST/ParentMap.h"

namespace attnquant {

inline bool listsChildren(llvm::StringRef Method) {
  Method.consume_front("named_");
  return Method == "children" || Method == "modules";
}

class ListUses {
public:
  /// Root is a function's body, or an initializer.
  ListUses(const clang::Stmt &Root, Locator &Where);

  /// Rehearses each loop over the whole list. Any other use, but for a look-up
  /// by name, notices a quantizer.
  void follow(const clang::Expr &List, Rehearsal &WithQuantizer);
  bool isAssigned(const clang::VarDecl &Variable);

private:
  /// The construct that uses a value, past what only passes it on.
  const clang::Stmt *userOf(const clang::Expr &Value) const;
  bool followVariable(const clang::DeclStmt &Declared, const clang::Expr &List,
                      Rehearsal &WithQuantizer);
  bool followMethod(const clang::CallExpr &Call, const clang::Expr &List,
                    Rehearsal &WithQuantizer);
  bool followBound(const clang::CallExpr &Bound, const clang::Expr &List,
                   Rehearsal &WithQuantizer);
  bool followLoop(const clang::ForStmt &Loop, const clang::Expr &List,
                  Rehearsal &WithQuantizer);
  bool isSameText(const clang::Expr *One, const clang::Expr &Other);

  Locator &Where;
  clang::ParentMap Parents;
  llvm::DenseMap<const clang::Decl *, llvm::SmallVector<const clang::Expr *, 2>>
      Mentions;
  /// The `list[i]` of loops over a whole list.
  llvm::DenseSet<const clang::Stmt *> Elements;
};

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_LISTUSES_H
