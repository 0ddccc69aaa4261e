#include "Syntax/ChildUses.h"

#include "Syntax/ListUses.h"

#include "clang/AST/ASTContext.h"

using namespace clang;

namespace attnquant {

bool isModuleItself(const CXXRecordDecl *D) {
  return D && D->getName() == "Module" && rootNamespace(*D) == "torch" &&
         D->getQualifiedNameAsString() == "torch::nn::Module";
}

static bool takesAnyModule(const ParmVarDecl *Parameter) {
  return isModuleItself(objectClass(Parameter->getType()));
}

static bool isContainer(const CXXRecordDecl *D) {
  return D && isInLibTorch(*D) &&
         llvm::is_contained(
             {"SequentialImpl", "ModuleListImpl", "ModuleDictImpl"},
             D->getName());
}

/// In a template, a base that is not known yet is taken for one.
static bool mayBeModule(const CXXRecordDecl &D) {
  return isModuleItself(&D) || derivesFrom(D, "torch::nn::Module") ||
         llvm::is_contained(allBases(D), nullptr);
}

static const CXXRecordDecl *enclosingClass(const Decl &In) {
  const DeclContext *Scope = In.getDeclContext();
  while (Scope && !(Scope->isRecord() && !cast<RecordDecl>(Scope)->isLambda()))
    Scope = Scope->getParent();
  return cast_or_null<CXXRecordDecl>(Scope);
}

ChildUses::ChildUses(Locator &Where, ClassUses &Result)
    : Where(Where), Result(Result) {}
ChildUses::~ChildUses() = default;

ListUses &ChildUses::lists() {
  if (!Lists)
    Lists = std::make_unique<ListUses>(*Current, Where);
  return *Lists;
}

std::optional<Modules> ChildUses::modulesOf(const CXXRecordDecl &Class) {
  if (std::optional<ClassId> Id = Where.classId(Class))
    return Modules{Modules::OfClass, *Id};
  if (isContainer(&Class))
    return Modules{Modules::Container};
  if (isModuleItself(&Class) || Class.getName() == "Cloneable")
    return Modules{Modules::Any};
  return std::nullopt;
}

std::optional<Modules> ChildUses::modulesOf(const VarDecl &Variable,
                                            unsigned Depth) {
  if (lists().isAssigned(Variable))
    return Modules{Modules::Any};
  const auto *Parameter = dyn_cast<ParmVarDecl>(&Variable);
  if (!Parameter)
    return Variable.isLocalVarDecl() && Variable.hasInit()
               ? modulesOf(*Variable.getInit(), Depth + 1)
               : Modules{Modules::Any};
  // Only these have callers that are all seen as calls.
  const auto *F = dyn_cast<FunctionDecl>(Parameter->getDeclContext());
  const auto *Method = dyn_cast_or_null<CXXMethodDecl>(F);
  bool IsCalledDirectly =
      F && !(Method && (Method->isVirtual() || isa<CXXConstructorDecl>(F) ||
                        Method->getParent()->isLambda()));
  auto Callee = IsCalledDirectly ? Where.declaration(*F) : nullptr;
  if (!Callee || !takesAnyModule(Parameter))
    return Modules{Modules::Any};
  return Modules{
      Modules::Passed, {}, *Callee, Parameter->getFunctionScopeIndex()};
}

std::optional<Modules> ChildUses::modulesOf(const Expr &Value, unsigned Depth) {
  constexpr unsigned MaxDepth = 32;
  const Expr *E = Value.IgnoreUnlessSpelledInSource();
  const CXXRecordDecl *Class = objectClass(E->getType());
  if (Class && !isModuleItself(Class) && mayBeModule(*Class))
    return modulesOf(*Class);
  if (Depth > MaxDepth)
    return Modules{Modules::Any};

  // The type says no more than Module, so look at where the value came from.
  if (const auto *Unary = dyn_cast<UnaryOperator>(E))
    return modulesOf(*Unary->getSubExpr(), Depth + 1);
  if (const auto *Cast = dyn_cast<CastExpr>(E))
    return modulesOf(*Cast->getSubExpr(), Depth + 1);
  if (const auto *Name = dyn_cast<DeclRefExpr>(E))
    if (const auto *Variable = dyn_cast<VarDecl>(Name->getDecl()))
      return modulesOf(*Variable, Depth);
  const auto *Call = dyn_cast<CallExpr>(E);
  CallShape Shape = Call ? resolveCall(*Call, Where.context()) : CallShape();
  if (!Shape.Receiver || !Shape.Callee || Where.declaration(*Shape.Callee))
    return Modules{Modules::Any};
  std::optional<Modules> Found = modulesOf(*Shape.Receiver, Depth + 1);
  if (Found && (listsChildren(Shape.Name) || Found->Kind == Modules::Container))
    Found->WithSubmodules = true;
  return Found;
}

void ChildUses::addArguments(const FunctionDecl &Callee,
                             ArrayRef<const Expr *> Arguments) {
  std::shared_ptr<const Declaration> Decl = Where.declaration(Callee);
  if (!Decl)
    return;
  for (auto [I, Parameter] : llvm::enumerate(Callee.parameters()))
    if (takesAnyModule(Parameter))
      if (std::optional<Modules> Given = I < Arguments.size()
                                             ? modulesOf(*Arguments[I])
                                             : Modules{Modules::Any})
        Result.Flows[{Modules::Passed, {}, *Decl, static_cast<unsigned>(I)}]
            .insert(*Given);
}

/// The name of a method that is called, without the cost of resolving it.
static StringRef methodName(const Expr &Callee) {
  DeclarationName Name;
  if (const auto *Member = dyn_cast<MemberExpr>(&Callee))
    Name = Member->getMemberDecl()->getDeclName();
  else if (const auto *Open = dyn_cast<CXXDependentScopeMemberExpr>(&Callee))
    Name = Open->getMember();
  else if (const auto *Overloads = dyn_cast<UnresolvedMemberExpr>(&Callee))
    Name = Overloads->getMemberName();
  const IdentifierInfo *Word = Name.getAsIdentifierInfo();
  return Word ? Word->getName() : "";
}

void ChildUses::visitCall(const CallExpr &Call, const Decl &In) {
  LastCallee = Call.getCallee()->IgnoreParenImpCasts();
  if (const FunctionDecl *Callee = Call.getDirectCallee();
      Callee && Where.file(Callee->getLocation()))
    return addArguments(*Callee, resolveCall(Call, Where.context()).Arguments);

  StringRef Name = methodName(*LastCallee);
  bool Registers = Name == "register_module" || Name == "replace_module";
  if (!Registers && !listsChildren(Name) && Name != "apply")
    return;
  CallShape Shape = resolveCall(Call, Where.context());
  const CXXRecordDecl *Class =
      Shape.Receiver ? Shape.ReceiverClass : enclosingClass(In);
  if (!Class || !mayBeModule(*Class) ||
      (Shape.Callee && !isInLibTorch(*Shape.Callee)))
    return;
  std::optional<Modules> Of =
      Shape.Receiver ? modulesOf(*Shape.Receiver) : modulesOf(*Class);
  if (!Of)
    return;

  if (Registers) {
    if (Of->Kind != Modules::OfClass || Of->WithSubmodules)
      Of = Modules{Modules::Any};
    if (Shape.Arguments.size() == 2 && !Shape.Arguments[1]->isTypeDependent())
      if (std::optional<Modules> Child = modulesOf(*Shape.Arguments[1]))
        Result.Flows[*Of].insert(*Child);
    return;
  }
  Rehearsal WithQuantizer(Where);
  if (Name != "apply")
    lists().follow(Call, WithQuantizer);
  // A base that is not known yet may have an apply() of its own.
  else if (!Shape.Arguments.empty() &&
           (Shape.Callee || isa<LambdaExpr>(Shape.Arguments[0])))
    WithQuantizer.callBack(*Shape.Arguments[0]);
  Of->WithSubmodules |= !Name.ends_with("children");
  if (WithQuantizer.IsNoticed)
    WithQuantizer.Callbacks.clear();
  if (WithQuantizer.IsNoticed || !WithQuantizer.Callbacks.empty())
    Result.Children.insert(
        {Where.place(Call.getExprLoc()), *Of, WithQuantizer.Callbacks});
}

void ChildUses::visit(const Stmt &S, const Stmt &Root, const Decl &In) {
  if (std::exchange(Current, &Root) != &Root)
    Lists.reset();
  if (const auto *Call = dyn_cast<CallExpr>(&S))
    visitCall(*Call, In);
  else if (const auto *Name = dyn_cast<DeclRefExpr>(&S);
           Name && Name != LastCallee)
    if (const auto *F = dyn_cast<FunctionDecl>(Name->getDecl()))
      addArguments(*F, {});
}

void ChildUses::visit(const CXXRecordDecl &D) {
  std::optional<ClassId> Id = Where.classId(D);
  if (!Id || !mayBeModule(D))
    return;
  Modules Parent{Modules::OfClass, *Id};
  if (llvm::any_of(allBases(D), isContainer))
    Result.Flows[Parent].insert({Modules::Container});
  // The constructor that registers them may be in another unit.
  for (const FieldDecl *Field : D.fields())
    if (const CXXRecordDecl *Class = objectClass(Field->getType());
        Class && mayBeModule(*Class))
      if (std::optional<Modules> Child = modulesOf(*Class))
        Result.Flows[Parent].insert(*Child);
}

void ChildUses::visit(const FunctionDecl &D) {
  std::shared_ptr<const Declaration> Decl = Where.declaration(D);
  if (!Decl || !D.isExternallyVisible() ||
      llvm::none_of(D.parameters(), takesAnyModule))
    return;
  llvm::SmallVector<Rehearsal::Is> Arguments;
  for (const ParmVarDecl *Parameter : D.parameters())
    Arguments.push_back(takesAnyModule(Parameter) ? Rehearsal::Child
                                                  : Rehearsal::Unknown);
  Rehearsal WithQuantizer(Where);
  WithQuantizer.call(D, Arguments);
  if (!WithQuantizer.IsNoticed && WithQuantizer.Callbacks.empty())
    Result.IgnoreQuantizers.insert(Decl->Id);
}

} // namespace attnquant
