#include "Syntax/Rehearsal.h"

#include "Syntax/Resolve.h"

#include "clang/AST/ASTContext.h"

using namespace clang;

namespace attnquant {

using Is = Rehearsal::Is;

static std::optional<bool> truth(Is Value) {
  if (Value == Is::Nothing || Value == Is::True || Value == Is::Child)
    return Value != Is::Nothing;
  return std::nullopt;
}

static Is fromTruth(std::optional<bool> Truth) {
  return !Truth ? Is::Unknown : *Truth ? Is::True : Is::Nothing;
}

static Is negate(Is Value) {
  std::optional<bool> Truth = truth(Value);
  return Truth ? fromTruth(!*Truth) : Is::Unknown;
}

static Is equals(Is Left, Is Right) {
  auto Either = [&](Is Value) { return Left == Value || Right == Value; };
  if (Either(Is::Key) || Either(Is::Type))
    return Is::Nothing;
  if (Either(Is::Unknown) || !(Either(Is::Nothing) || Either(Is::NotFound)))
    return Is::Unknown;
  return fromTruth(Left == Right);
}

static bool isNamed(QualType Type, StringRef Part) {
  const CXXRecordDecl *Class =
      Type.isNull() ? nullptr : recordOf(Type.getNonReferenceType());
  return Class && Class->getName().contains(Part);
}

/// The string of an entry is its key.
static Is asType(Is Value, QualType Type) {
  return Value == Is::Child && isNamed(Type, "string") ? Is::Key : Value;
}

void Rehearsal::bind(const ValueDecl &Variable, Is Value) {
  Variables[&Variable] = asType(Value, Variable.getType());
  if (const auto *Whole = dyn_cast<DecompositionDecl>(&Variable))
    for (const BindingDecl *Part : Whole->bindings())
      bind(*Part, Value == Child ? Child : Unknown);
}

void Rehearsal::turn(const VarDecl &Variable, Is Value, const Stmt &Body) {
  bind(Variable, Value);
  run(&Body);
}

bool Rehearsal::run(const Stmt *S) {
  if (!S || IsNoticed || isa<NullStmt>(S))
    return true;
  if (const auto *E = dyn_cast<Expr>(S)) {
    evaluate(E);
  } else if (const auto *Block = dyn_cast<CompoundStmt>(S)) {
    return llvm::all_of(Block->body(),
                        [&](const Stmt *Next) { return run(Next); });
  } else if (const auto *Declared = dyn_cast<DeclStmt>(S)) {
    for (const Decl *D : Declared->decls())
      if (const auto *Variable = dyn_cast<VarDecl>(D);
          Variable && !Variable->isStaticLocal())
        bind(*Variable, evaluate(Variable->getInit()));
  } else if (const auto *If = dyn_cast<IfStmt>(S)) {
    run(If->getInit());
    run(If->getConditionVariableDeclStmt());
    std::optional<bool> Truth = truth(evaluate(If->getCond()));
    bool AfterThen = Truth != false && run(If->getThen());
    bool AfterElse = Truth != true && run(If->getElse());
    return AfterThen || AfterElse;
  } else if (const auto *Loop = dyn_cast<CXXForRangeStmt>(S)) {
    if (evaluate(Loop->getRangeInit()) != Nothing)
      turn(*Loop->getLoopVariable(), Unknown, *Loop->getBody());
  } else if (const auto *Once = dyn_cast<DoStmt>(S)) {
    run(Once->getBody());
    evaluate(Once->getCond());
  } else if (const auto *Return = dyn_cast<ReturnStmt>(S);
             Return && !Running.empty()) {
    Is Result = evaluate(Return->getRetValue());
    Returned.push_back(Result);
    return false;
  } else if (isa<ContinueStmt>(S)) {
    return false;
  } else {
    notice();
  }
  return true;
}

Is Rehearsal::call(const FunctionDecl &Callee, ArrayRef<Is> Arguments) {
  const auto *Method = dyn_cast<CXXMethodDecl>(&Callee);
  const FunctionDecl *Defined = nullptr;
  const Stmt *Body = Callee.getBody(Defined);
  if (Method && Method->isVirtual())
    return notice();
  if (!Body) {
    std::shared_ptr<const Declaration> Decl = Where.declaration(Callee);
    if (!Decl || !llvm::is_contained(Arguments, Child))
      return notice();
    Callbacks.push_back(*Decl);
    return Unknown;
  }
  if (!Running.insert(Defined).second)
    return Unknown;
  for (auto [Parameter, Value] : llvm::zip(Defined->parameters(), Arguments))
    bind(*Parameter, Value);
  llvm::SmallVector<Is> Outer = std::exchange(Returned, {});
  run(Body);
  Is Result =
      !Returned.empty() && llvm::all_equal(Returned) ? Returned[0] : Unknown;
  Returned = std::move(Outer);
  Running.erase(Defined);
  return Result;
}

Is Rehearsal::callBack(const Expr &Callable) {
  const Expr *E = Callable.IgnoreUnlessSpelledInSource();
  if (const auto *Address = dyn_cast<UnaryOperator>(E))
    E = Address->getSubExpr();
  const auto *Name = dyn_cast<DeclRefExpr>(E);
  const auto *Callee = Name ? dyn_cast<FunctionDecl>(Name->getDecl()) : nullptr;
  if (const CXXRecordDecl *Closure = recordOf(E->getType());
      Closure && Closure->isLambda())
    Callee = Closure->getLambdaCallOperator();
  return Callee ? call(*Callee, {Child, Child}) : notice();
}

Is Rehearsal::evaluateOperator(StringRef Spelling, const Expr &Left,
                               const Expr &Right) {
  Is First = evaluate(&Left);
  if (Spelling == "&&" || Spelling == "||") {
    bool Decides = Spelling == "||";
    if (truth(First) == Decides)
      return fromTruth(Decides);
    std::optional<bool> Second = truth(evaluate(&Right));
    return truth(First) || Second == Decides ? fromTruth(Second) : Unknown;
  }
  Is Second = evaluate(&Right);
  if (Spelling == "==")
    return equals(First, Second);
  if (Spelling == "!=")
    return negate(equals(First, Second));
  if (Spelling == "<" || Spelling == ">")
    return First == Nothing && Second == Nothing ? Nothing : Unknown;
  if (Spelling == "[]" && Second == Position)
    return Child;
  if (Spelling == "[]" && First == Nothing)
    return notice();
  bool Assigns =
      Spelling.ends_with("=") && !llvm::is_contained({"<=", ">="}, Spelling);
  if (!Assigns || (Spelling == "+=" && Second == Nothing))
    return Unknown;
  const auto *Name = dyn_cast<DeclRefExpr>(Left.IgnoreParenImpCasts());
  if (!Name || !Variables.contains(Name->getDecl()) ||
      Name->getDecl()->getType()->isReferenceType())
    return notice();
  return Variables[Name->getDecl()] = Unknown;
}

Is Rehearsal::evaluateMethod(const CallShape &Shape, Is Receiver,
                             ArrayRef<Is> Arguments) {
  auto IsOneOf = [&](std::initializer_list<StringRef> Names) {
    return llvm::is_contained(Names, Shape.Name);
  };
  bool PassesOn =
      IsOneOf({"get", "value", "pair", "operator*", "operator->"}) ||
      isa_and_present<CXXConversionDecl>(Shape.Callee);
  if (Receiver == Child) {
    if (IsOneOf({"as", "parameters", "named_parameters", "buffers",
                 "named_buffers", "children", "named_children"}))
      return Nothing;
    if (IsOneOf({"key", "name"}))
      return Shape.Name == "key" ? Key : Type;
    return PassesOn ? Child : Unknown;
  }
  if (Receiver == Nothing) {
    if (IsOneOf({"empty", "is_empty"}))
      return True;
    bool IsSafe = IsOneOf({"size", "find", "contains", "get", "operator bool",
                           "items", "keys", "values", "pairs"});
    return IsSafe ? Nothing : notice();
  }
  if (Receiver == Type && !Arguments.empty())
    if (const auto *Part = dyn_cast<clang::StringLiteral>(
            Shape.Arguments[0]->IgnoreUnlessSpelledInSource());
        Part &&
        !StringRef("attnquant::TensorQuantizer").contains(Part->getBytes())) {
      if (IsOneOf({"find", "rfind"}))
        return NotFound;
      if (IsOneOf({"contains", "starts_with", "ends_with"}))
        return Nothing;
    }
  if (Shape.Name == "at" && llvm::is_contained(Arguments, Position))
    return Child;
  // A tensor's const methods may write to it, so only the standard's count.
  const auto *Method = dyn_cast_or_null<CXXMethodDecl>(Shape.Callee);
  bool OnlyReads = Method && Method->isConst() && Shape.Name != "operator()" &&
                   rootNamespace(*Method) == "std";
  return OnlyReads || PassesOn ? Unknown : notice();
}

Is Rehearsal::evaluateCall(const CallExpr &Call) {
  const FunctionDecl *Direct = Call.getDirectCallee();
  bool IsUsers = Direct && Where.file(Direct->getLocation());
  const auto *Operator = dyn_cast<CXXOperatorCallExpr>(&Call);
  if (Operator && !IsUsers && Operator->getOperator() != OO_Call) {
    StringRef Spelling = getOperatorSpelling(Operator->getOperator());
    if (Spelling == "++" || Spelling == "--")
      return notice();
    if (Call.getNumArgs() == 2)
      return evaluateOperator(Spelling, *Call.getArg(0), *Call.getArg(1));
    Is Operand = evaluate(Call.getArg(0));
    return Operand == Nothing ? notice() : Operand;
  }

  CallShape Shape = resolveCall(Call, Where.context());
  Is Receiver = evaluate(Shape.Receiver);
  llvm::SmallVector<Is> Arguments;
  for (const Expr *Argument : Shape.Arguments)
    Arguments.push_back(evaluate(Argument));
  if (Shape.Callee && Where.file(Shape.Callee->getLocation()))
    return Receiver == Nothing ? notice() : call(*Shape.Callee, Arguments);
  if (Shape.Receiver)
    return evaluateMethod(Shape, Receiver, Arguments);
  Is First = Arguments.empty() ? Unknown : Arguments[0];
  if (Shape.Name == "dynamic_pointer_cast")
    return First == Child ? Nothing : Unknown;
  if (llvm::is_contained({"move", "forward", "as_const", "__builtin_expect"},
                         Shape.Name))
    return First;
  // Like printing the module, printing its children lists the quantizers.
  return llvm::is_contained({"printf", "puts", "to_string"}, Shape.Name)
             ? Unknown
             : notice();
}

Is Rehearsal::evaluate(const Expr *E) {
  if (!E || IsNoticed)
    return Unknown;
  if (StepsLeft-- == 0)
    return notice();
  E = E->IgnoreParens();
  if (const auto *Name = dyn_cast<DeclRefExpr>(E))
    return Name->getNameInfo().getAsString() == "npos"
               ? NotFound
               : Variables.lookup(Name->getDecl());
  if (const auto *Call = dyn_cast<CallExpr>(E))
    return asType(evaluateCall(*Call), E->getType());
  if (const auto *Rewritten = dyn_cast<CXXRewrittenBinaryOperator>(E))
    return evaluate(Rewritten->getSemanticForm());
  if (const auto *Binary = dyn_cast<BinaryOperator>(E))
    return evaluateOperator(Binary->getOpcodeStr(), *Binary->getLHS(),
                            *Binary->getRHS());
  if (const auto *Choice = dyn_cast<ConditionalOperator>(E))
    if (std::optional<bool> Truth = truth(evaluate(Choice->getCond())))
      return evaluate(*Truth ? Choice->getTrueExpr() : Choice->getFalseExpr());
  if (const auto *Flag = dyn_cast<CXXBoolLiteralExpr>(E))
    return fromTruth(Flag->getValue());
  if (const auto *Number = dyn_cast<IntegerLiteral>(E))
    return Number->getValue().isZero() ? Nothing : Unknown;
  if (isa<CXXNullPtrLiteralExpr, GNUNullExpr>(E))
    return Nothing;
  if (isa<LambdaExpr>(E))
    return Unknown;

  Is Operand = Unknown;
  size_t Count = 0;
  for (const Stmt *Part : E->children())
    if (!isa_and_present<CXXDefaultArgExpr>(Part) && ++Count)
      Operand =
          isa_and_present<Expr>(Part) ? evaluate(cast<Expr>(Part)) : notice();
  const auto *Unary = dyn_cast<UnaryOperator>(E);
  const auto *Cast = dyn_cast<CastExpr>(E);
  const auto *Made = dyn_cast<CXXConstructExpr>(E);
  if (isa<CXXThrowExpr, CXXNewExpr, CXXDeleteExpr>(E) ||
      (Unary && Unary->isIncrementDecrementOp()) ||
      (Cast && Cast->getCastKind() == CK_BaseToDerived) ||
      (Made && !Made->getConstructor()->isCopyOrMoveConstructor() &&
       rootNamespace(*Made->getConstructor()) != "std" &&
       !isNamed(E->getType(), "Guard")))
    return notice();
  if (Count != 1)
    return Unknown;
  if (Unary && Unary->getOpcode() == UO_LNot)
    return negate(Operand);
  if (isa<CXXTypeidExpr>(E))
    return Operand == Child ? Type : Unknown;
  if (isa<CXXDynamicCastExpr>(E) && Operand == Child)
    return E->isGLValue() ? notice() : Nothing;
  bool Dereferences = isa<MemberExpr, CXXDependentScopeMemberExpr>(E) ||
                      (Unary && Unary->getOpcode() == UO_Deref);
  if (Dereferences && Operand == Nothing)
    return notice();
  return asType(Operand, E->getType());
}

} // namespace attnquant
