// Code that goes through a module's children by position or count, and the
// ways by which a module can reach such code. Quantizers are children too.

#ifndef ATTNQUANT_SYNTAX_CHILDUSES_H
#define ATTNQUANT_SYNTAX_CHILDUSES_H

#include "Syntax/Locator.h"
#include "Syntax/Resolve.h"

#include "llvm/ADT/DenseSet.h"

namespace attnquant {

class ListUses;

/// torch::nn::Module, not a class that derives from it.
bool isModuleItself(const clang::CXXRecordDecl *D);

class ChildUses {
public:
  ChildUses(Locator &Where, ClassUses &Result);
  ~ChildUses();

  /// S is part of Root, which is the body or initializer of In. A statement
  /// comes before its parts.
  void visit(const clang::Stmt &S, const clang::Stmt &Root,
             const clang::Decl &In);
  void visit(const clang::CXXRecordDecl &D);
  void visit(const clang::FunctionDecl &D);

private:
  void visitCall(const clang::CallExpr &Call, const clang::Decl &In);
  /// Arguments is empty where the function's address is taken.
  void addArguments(const clang::FunctionDecl &Callee,
                    llvm::ArrayRef<const clang::Expr *> Arguments);
  /// These give none for a layer of LibTorch's, which gains no children.
  std::optional<Modules> modulesOf(const clang::CXXRecordDecl &Class);
  std::optional<Modules> modulesOf(const clang::Expr &Value,
                                   unsigned Depth = 0);
  std::optional<Modules> modulesOf(const clang::VarDecl &Variable,
                                   unsigned Depth);
  ListUses &lists();

  Locator &Where;
  ClassUses &Result;
  const clang::Stmt *Current = nullptr;
  /// For Current, once it is needed.
  std::unique_ptr<ListUses> Lists;
  const clang::Expr *LastCallee = nullptr;
};

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_CHILDUSES_H
