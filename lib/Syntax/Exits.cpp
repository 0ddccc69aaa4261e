#include "Syntax/Exits.h"

#include "clang/AST/ExprCXX.h"
#include "clang/AST/StmtCXX.h"

using namespace clang;

namespace attnquant {
namespace {

bool isThis(const Expr *E) {
  E = E->IgnoreParenCasts();
  if (const auto *Unary = dyn_cast<UnaryOperator>(E))
    return isThis(Unary->getSubExpr());
  return isa<CXXThisExpr>(E);
}

/// Whether S hands the whole object to code that may replace its children.
bool mayCopy(const Stmt *S, const DeclContext &Class) {
  auto InChild = [&](const Stmt *Child) { return mayCopy(Child, Class); };
  if (!S)
    return false;
  if (const auto *Member = dyn_cast<MemberExpr>(S);
      Member && isThis(Member->getBase())) {
    const auto *Method = dyn_cast<CXXMethodDecl>(Member->getMemberDecl());
    return Method && !Method->isConst();
  }
  if (const auto *Binary = dyn_cast<BinaryOperator>(S);
      Binary && Binary->isEqualityOp())
    return false;
  if (const auto *Return = dyn_cast<ReturnStmt>(S);
      Return && Return->getRetValue() && isThis(Return->getRetValue()))
    return false;
  // Another assignment of the class leaves the quantizers attached.
  if (const auto *Call = dyn_cast<CallExpr>(S))
    if (const FunctionDecl *Callee = Call->getDirectCallee();
        Callee && Callee->getOverloadedOperator() == OO_Equal &&
        Callee->getDeclContext() == &Class)
      return false;
  // In a template, `Base::operator=(other)` has no `this` yet.
  if (const auto *Open = dyn_cast<CXXDependentScopeMemberExpr>(S);
      Open && Open->isImplicitAccess())
    return true;
  return isa<CXXThisExpr, UnresolvedMemberExpr>(S) ||
         llvm::any_of(S->children(), InChild);
}

class ExitFinder {
public:
  ExitFinder(const FunctionDecl &D, Locator &Where, const SourceFile &File)
      : D(D), Where(Where), File(File) {}

  std::vector<Exit> run();

private:
  /// What is known on one way through the body.
  struct Way {
    bool IsReachable = true;
    unsigned LastCopy = 0;
    /// The latest place where a statement fits, if no copy has followed it.
    std::optional<unsigned> StatementAt = {};

    void join(const Way &Other) {
      if (Other.IsReachable)
        *this = {true, std::max(IsReachable ? LastCopy : 0, Other.LastCopy)};
    }
  };

  void follow(const Stmt *S, Way &Now, bool IsInBlock);
  void noteCopy(const Stmt *S, Way &Now);

  const FunctionDecl &D;
  Locator &Where;
  const SourceFile &File;
  const Stmt *Last = nullptr;
  std::vector<Exit> Exits;
};

void ExitFinder::noteCopy(const Stmt *S, Way &Now) {
  if (mayCopy(S, *D.getDeclContext()))
    Now = {Now.IsReachable, Where.offset(S->getBeginLoc())};
}

void ExitFinder::follow(const Stmt *S, Way &Now, bool IsInBlock) {
  if (!S)
    return;
  if (IsInBlock)
    Now.StatementAt = Where.exactOffset(S->getBeginLoc(), File);
  if (const auto *Block = dyn_cast<CompoundStmt>(S)) {
    for (const Stmt *Inner : Block->body())
      follow(Inner, Now, true);
  } else if (const auto *If = dyn_cast<IfStmt>(S)) {
    noteCopy(If->getInit(), Now);
    noteCopy(If->getConditionVariableDeclStmt(), Now);
    noteCopy(If->getCond(), Now);
    Way Else = Now;
    follow(If->getThen(), Now, false);
    follow(If->getElse(), Else, false);
    Now.join(Else);
  } else if (const auto *Label = dyn_cast<LabelStmt>(S)) {
    Now = {};
    noteCopy(D.getBody(), Now);
    follow(Label->getSubStmt(), Now, IsInBlock);
  } else if (const auto *Case = dyn_cast<SwitchCase>(S)) {
    Now = {true, Now.LastCopy};
    follow(Case->getSubStmt(), Now, IsInBlock);
  } else if (isa<ReturnStmt>(S)) {
    noteCopy(S, Now);
    if (Now.LastCopy || S == Last)
      Exits.push_back(
          {Where.offset(S->getBeginLoc()), Now.StatementAt, Now.LastCopy});
    Now.IsReachable = false;
  } else {
    // In a loop, a switch or a try, any part may have run before any other.
    noteCopy(S, Now);
    if (!isa<Expr, DeclStmt>(S))
      for (const Stmt *Part : S->children()) {
        Way Inside = Now;
        follow(Part, Inside, false);
      }
  }
}

std::vector<Exit> ExitFinder::run() {
  std::vector<const Stmt *> Blocks = {D.getBody()};
  if (const auto *Try = dyn_cast<CXXTryStmt>(D.getBody())) {
    Blocks = {Try->getTryBlock()};
    for (unsigned I = 0; I < Try->getNumHandlers(); ++I)
      Blocks.push_back(Try->getHandler(I)->getHandlerBlock());
  }
  for (const Stmt *Block : Blocks) {
    Way Now;
    if (Block != Blocks.front())
      noteCopy(Blocks.front(), Now);
    else if (const auto *Body = dyn_cast<CompoundStmt>(Block))
      Last = Body->body_back();
    follow(Block, Now, false);
    if (Now.IsReachable && D.getReturnType()->isVoidType())
      Exits.push_back({Where.offset(Block->getEndLoc()),
                       Where.exactOffset(Block->getEndLoc(), File),
                       Now.LastCopy});
  }
  return std::move(Exits);
}

} // namespace

std::vector<Exit> findExits(const FunctionDecl &Assignment, Locator &Where,
                            const SourceFile &File) {
  return ExitFinder(Assignment, Where, File).run();
}

} // namespace attnquant
