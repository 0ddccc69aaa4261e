#include "Syntax/ListUses.h"

#include "Syntax/Resolve.h"

#include "clang/AST/ASTContext.h"

using namespace clang;

namespace attnquant {

ListUses::ListUses(const Stmt &Root, Locator &Where)
    : Where(Where), Parents(const_cast<Stmt *>(&Root)) {
  llvm::SmallVector<const Stmt *> Pending = {&Root};
  while (!Pending.empty())
    if (const Stmt *S = Pending.pop_back_val()) {
      if (const auto *Name = dyn_cast<DeclRefExpr>(S))
        Mentions[Name->getDecl()].push_back(Name);
      llvm::append_range(Pending, S->children());
    }
  for (auto &Names : llvm::make_second_range(Mentions))
    std::reverse(Names.begin(), Names.end());
}

const Stmt *ListUses::userOf(const Expr &Value) const {
  const Expr *Written = Value.IgnoreUnlessSpelledInSource();
  const Stmt *User = Parents.getParent(&Value);
  while (const auto *E = dyn_cast_or_null<Expr>(User)) {
    if (E->IgnoreUnlessSpelledInSource() != Written &&
        !isa<MemberExpr, CXXDependentScopeMemberExpr, ExplicitCastExpr,
             ImplicitCastExpr>(E))
      break;
    User = Parents.getParent(E);
  }
  return User;
}

bool ListUses::isAssigned(const VarDecl &Variable) {
  return llvm::any_of(Mentions.lookup(&Variable), [&](const Expr *Name) {
    const Stmt *User = Parents.getParent(Name);
    const auto *Call = dyn_cast_or_null<CXXOperatorCallExpr>(User);
    const auto *Binary = dyn_cast_or_null<BinaryOperator>(User);
    return (Call && Call->isAssignmentOp() && Call->getArg(0) == Name) ||
           (Binary && Binary->isAssignmentOp() && Binary->getLHS() == Name);
  });
}

bool ListUses::isSameText(const Expr *One, const Expr &Other) {
  FileRef File = Where.file(Other.getBeginLoc());
  return One && File &&
         File->text(Where.extent(One->getSourceRange())) ==
             File->text(Where.extent(Other.getSourceRange()));
}

bool ListUses::followVariable(const DeclStmt &Declared, const Expr &List,
                              Rehearsal &WithQuantizer) {
  if (const auto *Loop =
          dyn_cast_or_null<CXXForRangeStmt>(Parents.getParent(&Declared));
      Loop && Loop->getRangeStmt() == &Declared) {
    WithQuantizer.turn(*Loop->getLoopVariable(), Rehearsal::Child,
                       *Loop->getBody());
    return true;
  }
  for (const Decl *D : Declared.decls())
    if (const auto *Variable = dyn_cast<VarDecl>(D);
        Variable && Variable->hasInit() &&
        Variable->getInit()->IgnoreUnlessSpelledInSource() ==
            List.IgnoreUnlessSpelledInSource()) {
      for (const Expr *Name : Mentions.lookup(Variable))
        follow(*Name, WithQuantizer);
      return true;
    }
  return false;
}

/// `for (i = 0; i < list.size(); ++i)`, or the same with an iterator, where
/// the counter only picks the element.
bool ListUses::followLoop(const ForStmt &Loop, const Expr &List,
                          Rehearsal &WithQuantizer) {
  const auto *Init = dyn_cast_or_null<DeclStmt>(Loop.getInit());
  const auto *Counter = Init ? dyn_cast<VarDecl>(*Init->decl_begin()) : nullptr;
  const auto *Step = dyn_cast_or_null<UnaryOperator>(Loop.getInc());
  const auto *Advance = dyn_cast_or_null<CXXOperatorCallExpr>(
      Loop.getInc() ? Loop.getInc()->IgnoreImplicit() : nullptr);
  if (!Counter || !Counter->hasInit() ||
      !((Step && Step->isIncrementOp()) ||
        (Advance && Advance->getOperator() == OO_PlusPlus)))
    return false;
  const auto *Start =
      dyn_cast<IntegerLiteral>(Counter->getInit()->IgnoreParenCasts());
  bool IsIndex = Counter->getType()->isIntegerType();
  if (IsIndex && !(Start && Start->getValue().isZero()))
    return false;

  Range Body = Where.extent(Loop.getBody()->getSourceRange());
  for (const Expr *Name : Mentions.lookup(Counter)) {
    if (!Body.contains(Where.offset(Name->getBeginLoc())))
      continue;
    const auto *Call = dyn_cast_or_null<CallExpr>(userOf(*Name));
    CallShape Shape = Call ? resolveCall(*Call, Where.context()) : CallShape();
    if (IsIndex ? !isSameText(Shape.Receiver, List)
                : Shape.Name != "operator*" && Shape.Name != "operator->")
      return false;
    Elements.insert(Call);
  }
  WithQuantizer.turn(*Counter, IsIndex ? Rehearsal::Position : Rehearsal::Child,
                     *Loop.getBody());
  return true;
}

/// Bound is the list's size(), begin() or end().
bool ListUses::followBound(const CallExpr &Bound, const Expr &List,
                           Rehearsal &WithQuantizer) {
  const Stmt *User = userOf(Bound);
  const auto *Call = dyn_cast_or_null<CallExpr>(User);
  if (const FunctionDecl *Algorithm = Call ? Call->getDirectCallee() : nullptr;
      Algorithm && Algorithm->getIdentifier() &&
      Algorithm->isInStdNamespace() && Call->getNumArgs() == 3) {
    Rehearsal::Is Result = WithQuantizer.callBack(*Call->getArg(2));
    return Algorithm->getName() == "for_each" ||
           (Result == Rehearsal::Nothing &&
            llvm::is_contained({"count_if", "any_of", "none_of"},
                               Algorithm->getName()));
  }
  // It must be the counter's first value, or what that is compared with.
  const auto *Binary = dyn_cast_or_null<BinaryOperator>(User);
  const auto *Operator = dyn_cast_or_null<CXXOperatorCallExpr>(User);
  if (!isa_and_present<DeclStmt>(User) &&
      !(Binary && Binary->isComparisonOp()) &&
      !(Operator && Operator->isComparisonOp()))
    return false;
  const Stmt *Parent = Parents.getParent(User);
  while (isa_and_present<Expr>(Parent))
    Parent = Parents.getParent(User = Parent);
  const auto *Loop = dyn_cast_or_null<ForStmt>(Parent);
  return Loop && (User == Loop->getInit() || User == Loop->getCond()) &&
         followLoop(*Loop, List, WithQuantizer);
}

bool ListUses::followMethod(const CallExpr &Call, const Expr &List,
                            Rehearsal &WithQuantizer) {
  CallShape Shape = resolveCall(Call, Where.context());
  auto IsOneOf = [&](std::initializer_list<StringRef> Names) {
    return llvm::is_contained(Names, Shape.Name);
  };
  if (!isSameText(Shape.Receiver, List))
    return false;
  if (IsOneOf({"items", "keys", "values", "pairs"})) {
    follow(Call, WithQuantizer);
    return true;
  }
  if (IsOneOf({"size", "begin", "end", "cbegin", "cend"}))
    return followBound(Call, List, WithQuantizer);
  return Elements.contains(&Call) ||
         (IsOneOf({"operator[]", "find", "contains"}) &&
          !Shape.Arguments[0]->getType()->isIntegerType());
}

void ListUses::follow(const Expr &List, Rehearsal &WithQuantizer) {
  const Stmt *User = userOf(List);
  bool IsFollowed = false;
  if (const auto *Declared = dyn_cast_or_null<DeclStmt>(User))
    IsFollowed = followVariable(*Declared, List, WithQuantizer);
  else if (const auto *Call = dyn_cast_or_null<CallExpr>(User))
    IsFollowed = followMethod(*Call, List, WithQuantizer);
  else if (const auto *Open = dyn_cast_or_null<ArraySubscriptExpr>(User))
    IsFollowed = !Open->getRHS()->getType()->isIntegerType();
  else
    // A capture only passes it on to the lambda's own mentions.
    IsFollowed = isa_and_present<LambdaExpr>(User) && isa<DeclRefExpr>(List);
  WithQuantizer.IsNoticed |= !IsFollowed;
}

} // namespace attnquant
