#include "Syntax/Lowering.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace clang;

namespace attnquant {

Node Lowering::named(Node N, std::string Name) {
  N.Name = std::move(Name);
  return N;
}

Node Lowering::numbered(Node N, int64_t Number) {
  N.Number = Number;
  return N;
}

std::string Lowering::holderOf(const ValueDecl &Member) {
  const auto *Class = dyn_cast<NamedDecl>(Member.getDeclContext());
  return Class ? Class->getQualifiedNameAsString() : "";
}

Node Lowering::field(const ValueDecl &Member, Node Child) {
  Node N = named(make(Node::Field, std::move(Child)), Member.getNameAsString());
  N.Holder = holderOf(Member);
  return N;
}

unsigned Lowering::variable(const ValueDecl &D) {
  return Variables.try_emplace(&D, Variables.size()).first->second;
}

Node Lowering::lower(const Stmt *S) {
  if (!S)
    return {};
  if (Depth == MaxDepth) {
    Result.IsTruncated = true;
    return make(Node::Unknown);
  }
  llvm::SaveAndRestore Deeper(Depth, Depth + 1);
  const auto *E = dyn_cast<Expr>(S);
  return E ? expression(*E) : lowerStatement(*S);
}

Node Lowering::lowerChildren(Node::Kinds Kind, const Stmt &S) {
  Node N = make(Kind);
  for (const Stmt *Child : S.children())
    if (Child)
      N.Children.push_back(isa<Expr>(S) ? lower(Child) : statement(Child));
  return N;
}

Routine Lowering::lowerRoutine(const FunctionDecl &D) {
  Routine Lowered{{}, {}, make(Node::Block)};
  for (const ParmVarDecl *Parameter : D.parameters()) {
    Lowered.Parameters.push_back(variable(*Parameter));
    QualType Type = Parameter->getType();
    if (Type->isLValueReferenceType() || Type->isPointerType() ||
        isPointerLike(recordOf(Type)))
      Lowered.Outputs.push_back(variable(*Parameter));
  }
  if (const auto *Constructor = dyn_cast<CXXConstructorDecl>(&D))
    for (const CXXCtorInitializer *Init : Constructor->inits())
      if (Init->isWritten())
        Lowered.Body.Children.push_back(
            Init->isMemberInitializer()
                ? initialize(*Init->getMember(), *Init->getInit())
                : lowerChildren(Node::Block,
                                *Init->getInit()->IgnoreImplicit()));
  Lowered.Body.Children.push_back(lower(D.getBody()));
  return Lowered;
}

Node Lowering::initialize(const FieldDecl &Field, const Expr &Value) {
  return make(Node::Assign, field(Field, make(Node::This)), lower(&Value));
}

void Lowering::lowerFunction(const FunctionDecl &D) {
  Inside = &D;
  static_cast<Routine &>(Result) = lowerRoutine(D);
}

void Lowering::lowerMemberDefaults(const CXXRecordDecl &D) {
  Inside = &D;
  Result.Body = make(Node::Block);
  for (const FieldDecl *Field : D.fields())
    if (const Expr *Value = Field->getInClassInitializer())
      Result.Body.Children.push_back(initialize(*Field, *Value));
}

Node Lowering::statement(const Stmt *S) {
  if (!S)
    return {};
  // A comment inside a block belongs to the statement there.
  SourceRange Whole = S->getSourceRange();
  bool IsSimple = isa<Expr, DeclStmt, ReturnStmt>(S);
  Where.noteSuppression(IsSimple ? Whole : Whole.getBegin(), Whole);
  return lower(S);
}

Node Lowering::lowerVariable(const VarDecl &D) {
  llvm::SaveAndRestore Static(InStaticInitializer, InStaticInitializer ||
                                                       D.isStaticLocal() ||
                                                       D.isConstexpr());
  bool IsAlias = D.getType()->isReferenceType();
  // What ATTNQUANT_STATIC expands to matters only for the name that it gives.
  if (IsAlias && D.isStaticLocal() && D.getBeginLoc().isMacroID() &&
      isQuantizer(objectClass(D.getType()))) {
    Result.Quantizers.insert(D.getNameAsString());
    Node Label = named(make(Node::String), D.getNameAsString());
    return numbered(make(Node::Declare, make(Node::Unknown, std::move(Label))),
                    variable(D));
  }
  Node Declared =
      numbered(make(IsAlias ? Node::Alias : Node::Declare, lower(D.getInit())),
               variable(D));
  Declared.Children[0].Mutable =
      D.getType()->isLValueReferenceType() &&
      !D.getType()->getPointeeType().isConstQualified();
  const auto *Structured = dyn_cast<DecompositionDecl>(&D);
  if (!Structured)
    return Declared;

  Node All = make(Node::Block, std::move(Declared));
  for (auto [Index, Binding] : llvm::enumerate(Structured->bindings())) {
    const auto *Member = dyn_cast_or_null<MemberExpr>(Binding->getBinding());
    Node Whole = lowerName(D);
    Node Part = Member ? field(*Member->getMemberDecl(), std::move(Whole))
                       : make(Node::Element, std::move(Whole),
                              numbered(make(Node::Integer), Index));
    Part.Type = classify(Binding->getType());
    All.Children.push_back(
        numbered(make(Node::Alias, std::move(Part)), variable(*Binding)));
  }
  return All;
}

Node Lowering::lowerSwitch(const SwitchStmt &S) {
  Node Cases = make(Node::Switch, lower(S.getCond()));
  const Stmt *Body = S.getBody();
  const auto *Block = dyn_cast<CompoundStmt>(Body);
  SmallVector<const Stmt *> Statements;
  if (Block)
    llvm::append_range(Statements, Block->body());
  else
    Statements.push_back(Body);
  for (const Stmt *Next : Statements) {
    if (isa<SwitchCase>(Next) || Cases.Children.size() == 1)
      Cases.Children.push_back(make(Node::Block));
    while (const auto *Label = dyn_cast<SwitchCase>(Next))
      Next = Label->getSubStmt();
    Cases.Children.back().Children.push_back(statement(Next));
  }
  Node Init = lower(S.getInit());
  return make(Node::Block, std::move(Init), std::move(Cases));
}

Node Lowering::lowerRangeFor(const CXXForRangeStmt &S) {
  Node Body = make(Node::Block, lowerVariable(*S.getLoopVariable()));
  // The variable is any element of the range, in place of `*begin`.
  Node &Variable = Body.Children.front();
  Node &Declared =
      Variable.Kind == Node::Block ? Variable.Children.front() : Variable;
  Declared.Children.front() =
      make(Node::Element, lower(S.getRangeInit()), make(Node::Unknown));
  Body.Children.push_back(statement(S.getBody()));
  Node Init = lower(S.getInit());
  return make(Node::Block, std::move(Init), make(Node::Loop, std::move(Body)));
}

Node Lowering::lowerStatement(const Stmt &S) {
  switch (S.getStmtClass()) {
  case Stmt::DeclStmtClass: {
    Node All = make(Node::Block);
    for (const Decl *D : cast<DeclStmt>(S).decls())
      if (const auto *Variable = dyn_cast<VarDecl>(D))
        All.Children.push_back(lowerVariable(*Variable));
    return All;
  }
  case Stmt::IfStmtClass: {
    const auto &If = cast<IfStmt>(S);
    Node All = make(Node::Block, lower(If.getInit()));
    All.Children.push_back(lower(If.getConditionVariableDeclStmt()));
    Node Choice = make(Node::If, lower(If.getCond()));
    if (!If.getInit() && !If.getConditionVariable())
      Choice.Offset =
          Where.exactOffset(If.getIfLoc(), *Result.File).value_or(0);
    Choice.Children.push_back(statement(If.getThen()));
    Choice.Children.push_back(statement(If.getElse()));
    All.Children.push_back(std::move(Choice));
    return All;
  }
  case Stmt::ForStmtClass: {
    const auto &For = cast<ForStmt>(S);
    Node Init = lower(For.getInit());
    Node Body = make(Node::Block, lower(For.getCond()));
    Body.Children.push_back(statement(For.getBody()));
    Body.Children.push_back(lower(For.getInc()));
    return make(Node::Block, std::move(Init),
                make(Node::Loop, std::move(Body)));
  }
  case Stmt::WhileStmtClass:
  case Stmt::DoStmtClass:
    return make(Node::Loop, lowerChildren(Node::Block, S));
  case Stmt::CXXForRangeStmtClass:
    return lowerRangeFor(cast<CXXForRangeStmt>(S));
  case Stmt::SwitchStmtClass:
    return lowerSwitch(cast<SwitchStmt>(S));
  case Stmt::CXXTryStmtClass:
    return lowerChildren(Node::Try, S);
  case Stmt::ReturnStmtClass:
    return make(Node::Return, lower(cast<ReturnStmt>(S).getRetValue()));
  case Stmt::BreakStmtClass:
    return make(Node::Break);
  case Stmt::ContinueStmtClass:
    return make(Node::Continue);
  case Stmt::LabelStmtClass:
  case Stmt::CaseStmtClass:
  case Stmt::DefaultStmtClass:
    return lowerChildren(Node::Label, S);
  default:
    return lowerChildren(Node::Block, S);
  }
}

} // namespace attnquant
