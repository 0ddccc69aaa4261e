// Runs the body of a loop over children in thought, with a quantizer as the
// child: it has none of the user's types or names, and no parameters. If that
// turn changes nothing but the child, the loop does not notice quantizers.

#ifndef ATTNQUANT_SYNTAX_REHEARSAL_H
#define ATTNQUANT_SYNTAX_REHEARSAL_H

#include "Syntax/Locator.h"

#include "clang/AST/ExprCXX.h"
#include "clang/AST/StmtCXX.h"
#include "llvm/ADT/DenseSet.h"

namespace attnquant {

struct CallShape;

class Rehearsal {
public:
  /// What is known of a value.
  enum Is {
    Unknown,
    Child,    ///< The quantizer, a pointer to it, or its entry in a list.
    Position, ///< Its index in the list.
    Key,      ///< Its name among the children.
    Type,     ///< Its typeid, or the name of its class.
    Nothing,  ///< False, null, zero or empty.
    True,
    NotFound, ///< std::string::npos.
  };

  explicit Rehearsal(Locator &Where) : Where(Where) {}

  void turn(const clang::VarDecl &Variable, Is Value, const clang::Stmt &Body);
  /// Calls a lambda or a function with the quantizer.
  Is callBack(const clang::Expr &Callable);
  Is call(const clang::FunctionDecl &Callee, llvm::ArrayRef<Is> Arguments);

  bool IsNoticed = false;
  /// Functions that got the quantizer, and that another unit defines.
  std::vector<Declaration> Callbacks;

private:
  void bind(const clang::ValueDecl &Variable, Is Value);
  /// Returns whether the next statement may run.
  bool run(const clang::Stmt *S);
  Is evaluate(const clang::Expr *E);
  Is evaluateOperator(llvm::StringRef Spelling, const clang::Expr &Left,
                      const clang::Expr &Right);
  Is evaluateCall(const clang::CallExpr &Call);
  Is evaluateMethod(const CallShape &Shape, Is Receiver,
                    llvm::ArrayRef<Is> Arguments);
  Is notice() {
    IsNoticed = true;
    return Unknown;
  }

  Locator &Where;
  /// The variables of the turn. All others outlive it.
  llvm::DenseMap<const clang::ValueDecl *, Is> Variables;
  llvm::DenseSet<const clang::FunctionDecl *> Running;
  /// The results so far of the innermost call.
  llvm::SmallVector<Is> Returned;
  /// Bounds the work, and with it the recursion.
  unsigned StepsLeft = 2000;
};

} // namespace attnquant

#endif // ATTNQUANT_SYNTAX_REHEARSAL_H
