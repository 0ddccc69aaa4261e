// Lowers one function's AST to Nodes. Templates are lowered as written, not
// per instantiation, since there is only one text to edit.

#ifndef ATTNQUANT_SYNTAX_LOWERING_H
#define ATTNQUANT_SYNTAX_LOWERING_H

#include "Syntax/Locator.h"
#include "Syntax/Resolve.h"

#include "clang/AST/StmtCXX.h"

namespace attnquant {

class Lowering {
public:
  /// Keeps the stack small, here and wherever Nodes are walked.
  static constexpr unsigned MaxDepth = 256;

  /// Result.File must be set.
  Lowering(Locator &Where, Function &Result) : Where(Where), Result(Result) {}

  void lowerFunction(const clang::FunctionDecl &D);
  /// The default member initializers, as the body of a constructor.
  void lowerMemberDefaults(const clang::CXXRecordDecl &D);

private:
  template <typename... Nodes>
  static Node make(Node::Kinds Kind, Nodes... Children) {
    Node N{Kind};
    (N.Children.push_back(std::move(Children)), ...);
    return N;
  }
  static Node named(Node N, std::string Name);
  static Node numbered(Node N, int64_t Number);
  static std::string holderOf(const clang::ValueDecl &Member);
  static Node field(const clang::ValueDecl &Member, Node Child);

  /// Every recursion goes through here.
  Node lower(const clang::Stmt *S);
  Node lowerChildren(Node::Kinds Kind, const clang::Stmt &S);
  unsigned variable(const clang::ValueDecl &D);
  Routine lowerRoutine(const clang::FunctionDecl &D);
  Node initialize(const clang::FieldDecl &Field, const clang::Expr &Value);

  // LowerStatement.cpp
  Node statement(const clang::Stmt *S);
  Node lowerStatement(const clang::Stmt &S);
  Node lowerVariable(const clang::VarDecl &D);
  Node lowerSwitch(const clang::SwitchStmt &S);
  Node lowerRangeFor(const clang::CXXForRangeStmt &S);

  // LowerExpression.cpp
  Node expression(const clang::Expr &E);
  bool isFlagOrCount(clang::QualType Type);
  Node lowerExpression(const clang::Expr &E);
  Node lowerName(const clang::ValueDecl &D);
  Node lowerMember(const clang::Expr *Object, std::string Name);
  Node lowerList(const clang::InitListExpr &E);
  Node lowerLambda(const clang::LambdaExpr &E);

  // LowerCall.cpp
  Node lowerCall(const clang::CallExpr &E);
  Node lowerResolvedCall(const clang::CallExpr &E, CallShape Shape);
  Node lowerUserCall(const clang::CallExpr &E, const CallShape &Shape,
                     std::shared_ptr<const Declaration> Callee);
  std::optional<Node> lowerRuntimeCall(const CallShape &Shape);
  Node lowerMove(const clang::Expr &Moved);
  Node lowerLayer(const clang::CallExpr &E, const CallShape &Shape);
  Node lowerOperator(llvm::StringRef Spelling,
                     llvm::ArrayRef<const clang::Expr *> Operands);
  Node lowerConstruction(const clang::CXXConstructExpr &E);
  std::optional<Node> lowerEmplaced(const clang::CXXRecordDecl *Holder,
                                    const CallShape &Shape);
  std::optional<Node> lowerStandardCall(const clang::CallExpr &E,
                                        const CallShape &Shape);
  Node withArguments(Node N, const CallShape &Shape);

  Locator &Where;
  Function &Result;
  llvm::DenseMap<const clang::ValueDecl *, unsigned> Variables;
  const clang::DeclContext *Inside = nullptr;
  unsigned Depth = 0;
  /// Each alternative of a call lowers its arguments again.
  size_t SpareAlternatives = 256;
  bool InStaticInitializer = false;
};

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_LOWERING_H
