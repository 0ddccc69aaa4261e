#include "Syntax/Lowering.h"

#include "clang/AST/ASTContext.h"
#include "clang/AST/IgnoreExpr.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/DJB.h"

using namespace clang;

namespace attnquant {

/// Drops what the compiler wrapped around the user's expression, and returns
/// it with its parentheses.
static const Expr &asWritten(const Expr &E) {
  auto Step = [](Expr *Current) -> Expr * {
    if (auto *List = dyn_cast<CXXStdInitializerListExpr>(Current))
      return List->getSubExpr();
    auto *Conversion = dyn_cast<CXXConstructExpr>(Current);
    if (Conversion && Conversion->getNumArgs() == 1 &&
        Conversion->getParenOrBraceRange().isInvalid() &&
        !Conversion->isListInitialization() &&
        !isa<CXXDefaultArgExpr>(Conversion->getArg(0)))
      return Conversion->getArg(0);
    return Current;
  };
  return *IgnoreExprNodes(&E, IgnoreImplicitSingleStep, Step);
}

static Node weightOf(Node Layer) {
  Node Weight;
  Weight.Kind = Node::Library;
  Weight.Name = "nn::weight";
  Weight.Layer = std::make_shared<Node>(std::move(Layer));
  return Weight;
}

Node Lowering::expression(const Expr &E) {
  const Expr &Written = asWritten(E);
  Node N = lowerExpression(Written);
  // A ParameterList or a ParameterDict holds nothing but weights.
  if ((N.Kind == Node::Field || N.Kind == Node::Variable) &&
      StringRef(layerName(objectClass(Written.getType())))
          .starts_with("nn::Parameter"))
    N = weightOf(std::move(N));
  // `if (past)` does not make a number of the member.
  const auto *Method = dyn_cast<CXXMemberCallExpr>(&Written);
  bool IsTested = N.Kind == Node::Field && Method &&
                  Written.getType()->isBooleanType() &&
                  isa_and_present<CXXConversionDecl>(Method->getMethodDecl());
  if (!IsTested &&
      (N.Type == Node::Other || classify(Written.getType()) != Node::Dependent))
    N.Type = classify(Written.getType());
  if (N.Type == Node::Other && N.Module == Node::NoLayer)
    N.Module = classifyModule(Written.getType());
  if (const CXXRecordDecl *Class =
          N.Type == Node::Other ? objectClass(Written.getType()) : nullptr;
      Class && derivesFrom(*Class, "torch::nn::SequentialImpl"))
    N.WrapperClass = llvm::djbHash(Class->getName());
  // Of the nodes that stand for this text, the innermost has the best place.
  if (N.Offset == 0) {
    SourceLocation Loc = Written.getExprLoc();
    if (const auto *Call = dyn_cast<CallExpr>(&Written);
        Call && !isa<CXXOperatorCallExpr>(Call))
      Loc = Call->getCallee()->getExprLoc();
    bool IsHere = Loc.isValid() && Where.file(Loc) == Result.File;
    N.Offset = IsHere ? Where.offset(Loc) : Result.Bytes.Begin;
    N.InMacro = !IsHere || Where.isInMacroBody(Loc);
  }
  if (Where.isStringized(Written.getBeginLoc()))
    N.Hazard = "would change the text that a macro makes of it";
  if ((!N.mayBeTensor() && N.Type != Node::OptionalTensor) ||
      isa<InitListExpr, PackExpansionExpr>(Written) ||
      Written.getSourceRange().isInvalid()) {
    N.Bytes = {};
    return N;
  }

  // In `return(q)`, a name cannot go in front of the parenthesis.
  Range Bytes = Where.exactRange(Written.getSourceRange(), *Result.File);
  if (Bytes.empty() || !llvm::isAlnum(Result.File->text()[Bytes.Begin - 1]))
    N.Bytes = Bytes;
  else if (!isa<ParenExpr>(Written))
    N.Bytes = {};
  return N;
}

/// A static variable that starts without tensors may keep a function's cache.
static bool isEmptyStatic(const VarDecl &D) {
  const auto *Made = dyn_cast_or_null<CXXConstructExpr>(
      D.getInit() ? D.getInit()->IgnoreImplicit() : nullptr);
  return D.isStaticLocal() && !D.getType().isConstQualified() && Made &&
         llvm::all_of(Made->arguments(), [](const Expr *Argument) {
           return Argument->isDefaultArgument() ||
                  Argument->getType()->isIntegerType();
         });
}

Node Lowering::lowerName(const ValueDecl &D) {
  const auto *Variable = dyn_cast<VarDecl>(&D);
  if (Variable && isEmptyStatic(*Variable) && !Result.Class)
    return named(make(Node::Global),
                 Result.QualifiedName + "::" + D.getNameAsString());
  if (isa<BindingDecl>(D) || (Variable && Variable->isLocalVarDeclOrParm()) ||
      Variables.contains(&D))
    return named(numbered(make(Node::Variable), variable(D)),
                 D.getNameAsString());
  // A named equation or permutation.
  if (Variable && Variable->getAnyInitializer() &&
      (Variable->getType().isConstQualified() ||
       Variable->getType()->isPointerType()) &&
      Where.file(Variable->getLocation())) {
    const Expr *Value =
        Variable->getAnyInitializer()->IgnoreUnlessSpelledInSource();
    if (const auto *Text = dyn_cast<StringLiteral>(Value))
      return lowerExpression(*Text);
  }
  return named(make(Node::Global), D.getQualifiedNameAsString());
}

Node Lowering::lowerMember(const Expr *Object, std::string Name) {
  Node Whole = Object ? lower(Object) : make(Node::This);
  const CXXRecordDecl *Class =
      Object ? objectClass(Object->getType()) : nullptr;
  bool MayBePair =
      Class ? rootNamespace(*Class) == "std" : Whole.Type == Node::Dependent;
  if (MayBePair && (Name == "first" || Name == "second"))
    return make(Node::Element, std::move(Whole),
                numbered(make(Node::Integer), Name == "second"));
  if (!layerName(Class).empty() && Name == "weight")
    return weightOf(std::move(Whole));
  return named(make(Node::Field, std::move(Whole)), std::move(Name));
}

Node Lowering::lowerList(const InitListExpr &E) {
  const CXXRecordDecl *Class = recordOf(E.getType());
  if (!Class || !Where.classId(*Class) || !E.isSemanticForm()) {
    // std::array and `Tensor{x}` add a pair of braces that mean nothing.
    if (Class && E.getNumInits() == 1 &&
        (E.isTransparent() || E.getInit(0)->getType()->isArrayType()))
      return lower(E.getInit(0));
    return lowerChildren(Node::Tuple, E);
  }
  if (E.isTransparent())
    return lower(E.getInit(0));
  Node Members = make(Node::Record);
  for (auto [Field, Value] :
       llvm::zip(Class->fields(), E.inits().drop_front(std::min(
                                      Class->getNumBases(), E.getNumInits()))))
    Members.Children.push_back(field(*Field, lower(Value)));
  return Members;
}

Node Lowering::lowerLambda(const LambdaExpr &E) {
  Node Steps = make(Node::Block);
  Lambda Lowered;
  // Under [=], an implied capture of `this` is deprecated.
  Lowered.CapturesThis = E.getCaptureDefault() == LCD_ByRef;
  for (const LambdaCapture &Capture : E.captures()) {
    Lowered.CapturesThis |= Capture.capturesThis();
    if (E.isInitCapture(&Capture))
      Steps.Children.push_back(
          lowerVariable(*cast<VarDecl>(Capture.getCapturedVar())));
  }
  // A static lambda would keep the first object that ran it.
  if (InStaticInitializer)
    Lowered.CapturesThis = false;
  else
    Lowered.CaptureEnd =
        Where.exactOffset(E.getIntroducerRange().getEnd(), *Result.File);
  static_cast<Routine &>(Lowered) = lowerRoutine(*E.getCallOperator());

  Steps.Children.push_back(
      numbered(make(Node::Closure), Result.Lambdas.size()));
  Steps.Children.back().Offset = Where.offset(E.getBeginLoc());
  Result.Lambdas.push_back(std::move(Lowered));
  return Steps;
}

/// LibTorch's enumerations are left out, or a dtype would pass for an axis.
bool Lowering::isFlagOrCount(QualType Type) {
  if (Type.isNull())
    return false;
  const auto *Enum = Type->getAs<EnumType>();
  return Type->isIntegerType() ||
         (Enum && Where.file(Enum->getDecl()->getLocation()));
}

Node Lowering::lowerExpression(const Expr &E) {
  if (Expr::EvalResult Constant; !E.isInstantiationDependent() &&
                                 isFlagOrCount(E.getType()) &&
                                 E.EvaluateAsInt(Constant, Where.context()))
    if (std::optional<int64_t> Value = Constant.Val.getInt().tryExtValue())
      return numbered(make(Node::Integer), *Value);

  if (const auto *Name = dyn_cast<DeclRefExpr>(&E))
    return lowerName(*Name->getDecl());
  if (const auto *Call = dyn_cast<CallExpr>(&E))
    return lowerCall(*Call);
  if (const auto *Construction = dyn_cast<CXXConstructExpr>(&E))
    return lowerConstruction(*Construction);
  if (const auto *Member = dyn_cast<MemberExpr>(&E)) {
    const ValueDecl &D = *Member->getMemberDecl();
    Node N = lowerMember(Member->getBase(), D.getNameAsString());
    if (N.Kind == Node::Field)
      N.Holder = holderOf(D);
    return N;
  }
  if (const auto *Member = dyn_cast<CXXDependentScopeMemberExpr>(&E))
    return lowerMember(Member->isImplicitAccess() ? nullptr : Member->getBase(),
                       Member->getMember().getAsString());
  if (const auto *Binary = dyn_cast<BinaryOperator>(&E))
    return lowerOperator(Binary->getOpcodeStr(),
                         {Binary->getLHS(), Binary->getRHS()});
  if (const auto *Unary = dyn_cast<UnaryOperator>(&E))
    return lowerOperator(UnaryOperator::getOpcodeStr(Unary->getOpcode()),
                         Unary->getSubExpr());
  if (const auto *Subscript = dyn_cast<ArraySubscriptExpr>(&E))
    return lowerOperator("[]", {Subscript->getLHS(), Subscript->getRHS()});
  if (const auto *List = dyn_cast<InitListExpr>(&E))
    return lowerList(*List);
  if (const auto *Closure = dyn_cast<LambdaExpr>(&E))
    return lowerLambda(*Closure);
  if (const auto *Text = dyn_cast<StringLiteral>(&E))
    return named(make(Node::String), Text->getBytes().str());
  if (isa<CXXThisExpr>(E))
    return make(Node::This);
  if (isa<ConditionalOperator>(E))
    return lowerChildren(Node::If, E);
  if (isa<CXXThrowExpr>(E))
    return make(Node::Throw);
  // These do not evaluate their operands.
  if (isa<UnaryExprOrTypeTraitExpr, CXXNoexceptExpr, CXXTypeidExpr>(E))
    return make(Node::Unknown);

  if (const auto *Cast = dyn_cast<ExplicitCastExpr>(&E);
      Cast && Cast->getTypeAsWritten()->isRValueReferenceType())
    return lowerMove(*Cast->getSubExprAsWritten());

  Node N = lowerChildren(Node::Unknown, E);
  if (isa<ParenExpr, CastExpr, ParenListExpr, CXXUnresolvedConstructExpr,
          CXXParenListInitExpr, StmtExpr, CXXNewExpr>(E)) {
    if (N.Children.size() == 1)
      return std::move(N.Children.front());
    N.Kind = Node::Tuple;
  }
  return N;
}

} // namespace attnquant
