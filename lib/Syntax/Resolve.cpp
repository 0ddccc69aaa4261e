#include "Syntax/Resolve.h"

#include "Ops/TorchOps.h"

#include "clang/AST/ASTContext.h"
#include "clang/AST/DeclTemplate.h"
#include "clang/Sema/HeuristicResolver.h"

using namespace clang;

namespace attnquant {

StringRef rootNamespace(const Decl &D) {
  StringRef Name;
  for (const DeclContext *C = D.getDeclContext(); C; C = C->getParent())
    if (const auto *Namespace = dyn_cast<NamespaceDecl>(C))
      Name = Namespace->getName();
  return Name;
}

bool isInLibTorch(const Decl &D) {
  return llvm::is_contained({"at", "torch", "c10"}, rootNamespace(D));
}

bool isNamed(const CXXRecordDecl *D, StringRef Root, StringRef Name) {
  return D && D->getName() == Name && rootNamespace(*D) == Root;
}

bool isQuantizer(const CXXRecordDecl *D) {
  return D && isQuantizerType(D->getName()) && rootNamespace(*D) == "attnquant";
}

bool isPointerLike(const CXXRecordDecl *D) {
  return isNamed(D, "torch", "ModuleHolder") ||
         isNamed(D, "std", "shared_ptr") || isNamed(D, "std", "unique_ptr");
}

std::string layerName(const CXXRecordDecl *D) {
  if (!D || rootNamespace(*D) != "torch" ||
      !derivesFrom(*D, "torch::nn::Module"))
    return "";
  StringRef Name = D->getName();
  Name.consume_back("Impl");
  return ("nn::" + Name).str();
}

Node::Types classify(QualType Type) {
  if (Type.isNull())
    return Node::Other;
  Type = Type.getNonReferenceType();
  const CXXRecordDecl *Record = recordOf(Type);
  if (isNamed(Record, "at", "Tensor"))
    return Node::Tensor;
  if (const auto *Optional =
          dyn_cast_or_null<ClassTemplateSpecializationDecl>(Record);
      isNamed(Optional, "std", "optional") &&
      classify(Optional->getTemplateArgs()[0].getAsType()) == Node::Tensor)
    return Node::OptionalTensor;
  if (!Record && !Type->isPointerType() &&
      (Type->isDependentType() || Type->isUndeducedType()))
    return Node::Dependent;
  if (Type->getPointeeOrArrayElementType()->isCharType() && !Type->isCharType())
    return Node::Text;
  for (StringRef Name : {"basic_string", "basic_string_view", "path"})
    if (isNamed(Record, "std", Name))
      return Node::Text;
  if (Type->isArithmeticType() || Type->isEnumeralType() ||
      isNamed(Record, "c10", "Scalar"))
    return Node::Scalar;
  return Node::Other;
}

const CXXRecordDecl *writtenDefinition(const CXXRecordDecl *D) {
  if (!D)
    return nullptr;
  const CXXRecordDecl *Pattern = D->getTemplateInstantiationPattern();
  return (Pattern ? Pattern : D)->getDefinition();
}

const CXXRecordDecl *recordOf(QualType Type) {
  if (Type.isNull())
    return nullptr;
  if (const CXXRecordDecl *Record = Type->getAsCXXRecordDecl())
    return Record;
  if (const auto *Named = Type->getAs<TemplateSpecializationType>())
    if (const auto *Template = dyn_cast_or_null<ClassTemplateDecl>(
            Named->getTemplateName().getAsTemplateDecl()))
      return Template->getTemplatedDecl();
  return nullptr;
}

std::vector<const CXXRecordDecl *> allBases(const CXXRecordDecl &D) {
  std::vector<const CXXRecordDecl *> Bases;
  auto AddBasesOf = [&](const CXXRecordDecl *Derived) {
    if (!Derived || !Derived->hasDefinition())
      return;
    for (const CXXBaseSpecifier &Base : Derived->getDefinition()->bases())
      if (const CXXRecordDecl *Record = recordOf(Base.getType());
          Record != &D && !llvm::is_contained(Bases, Record))
        Bases.push_back(Record);
  };
  AddBasesOf(&D);
  for (size_t I = 0; I < Bases.size(); ++I)
    AddBasesOf(Bases[I]);
  return Bases;
}

bool derivesFrom(const CXXRecordDecl &D, StringRef QualifiedName) {
  return llvm::any_of(allBases(D), [&](const CXXRecordDecl *Base) {
    return Base && QualifiedName.ends_with(Base->getName()) &&
           Base->getQualifiedNameAsString() == QualifiedName;
  });
}

const CXXRecordDecl *objectClass(QualType Type) {
  if (Type.isNull())
    return nullptr;
  Type = Type.getNonReferenceType();
  const CXXRecordDecl *Record =
      recordOf(Type->isPointerType() ? Type->getPointeeType() : Type);
  if (!Record || isQuantizer(Record))
    return Record;
  std::vector<const CXXRecordDecl *> Candidates = allBases(*Record);
  Candidates.push_back(Record);
  for (const CXXRecordDecl *Candidate : Candidates) {
    const auto *Holder =
        dyn_cast_or_null<ClassTemplateSpecializationDecl>(Candidate);
    if (isPointerLike(Holder))
      return recordOf(Holder->getTemplateArgs()[0].getAsType());
  }
  return Record;
}

/// Stands in for overload resolution, which a template postpones.
template <typename Decls>
static const FunctionDecl *chooseByArity(const Decls &Candidates,
                                         size_t Count) {
  for (const NamedDecl *Candidate : Candidates) {
    const FunctionDecl *F = Candidate->getUnderlyingDecl()->getAsFunction();
    if (F && F->getMinRequiredArguments() <= Count &&
        (Count <= F->getNumParams() || F->isTemplated()))
      return F;
  }
  return nullptr;
}

static const FunctionDecl *findMethod(const CXXRecordDecl &Class,
                                      DeclarationName Name, size_t Count) {
  std::vector<const CXXRecordDecl *> Scopes = allBases(Class);
  Scopes.insert(Scopes.begin(), &Class);
  for (const CXXRecordDecl *Scope : Scopes)
    if (Scope && Scope->hasDefinition())
      if (auto *F = chooseByArity(Scope->getDefinition()->lookup(Name), Count))
        return F;
  return nullptr;
}

Node::Layers classifyModule(QualType Type) {
  const CXXRecordDecl *Class = objectClass(Type);
  if (isNamed(Class, "torch", "AnyModule"))
    return Node::Wrapper;
  if (!Class || !Class->hasDefinition() || !Class->isPolymorphic())
    return Node::NoLayer;
  // A class that derives from a layer is that layer, if it keeps its `forward`.
  DeclarationName Forward = &Class->getASTContext().Idents.get("forward");
  std::vector<const CXXRecordDecl *> Lineage = allBases(*Class);
  Lineage.insert(Lineage.begin(), Class);
  for (const CXXRecordDecl *Each : Lineage)
    if (Each && Each->hasDefinition() &&
        !Each->getDefinition()->lookup(Forward).empty()) {
      std::string Name = layerName(Each);
      return Name == "nn::Sequential"                    ? Node::Wrapper
             : lookupOp(Name).Kind == Op::StockAttention ? Node::Stock
                                                         : Node::NoLayer;
    }
  return Node::NoLayer;
}

/// The member that `this->name` means in a template with a dependent base.
static const ValueDecl *dependentField(const Expr &E, ASTContext &Context) {
  if (const auto *Member = dyn_cast<CXXDependentScopeMemberExpr>(&E))
    for (const NamedDecl *D :
         HeuristicResolver(Context).resolveMemberExpr(Member))
      if (const auto *Field = dyn_cast<FieldDecl>(D))
        return Field;
  return nullptr;
}

static void setReceiver(CallShape &Shape, const Expr &Receiver,
                        ASTContext &Context) {
  const Expr *Written = Receiver.IgnoreParenImpCasts();
  const ValueDecl *Field = dependentField(*Written, Context);
  Shape.Receiver = &Receiver;
  Shape.ReceiverClass =
      objectClass(Field ? Field->getType() : Written->getType());
}

/// Fills in the callee's name and receiver, and the callee where it is known.
static void resolveCallee(CallShape &Shape, const Expr &Callee,
                          ASTContext &Context) {
  size_t Count = Shape.Arguments.size();
  HeuristicResolver Resolver(Context);
  const auto *Member = dyn_cast<MemberExpr>(&Callee);
  const auto *Named = dyn_cast<DeclRefExpr>(&Callee);
  const auto *Dependent = dyn_cast<CXXDependentScopeMemberExpr>(&Callee);
  if (Member && isa<FunctionDecl>(Member->getMemberDecl())) {
    Shape.Callee = cast<FunctionDecl>(Member->getMemberDecl());
    setReceiver(Shape, *Member->getBase(), Context);
  } else if (Named && isa<FunctionDecl>(Named->getDecl())) {
    Shape.Callee = cast<FunctionDecl>(Named->getDecl());
  } else if (const auto *Overloads = dyn_cast<OverloadExpr>(&Callee)) {
    Shape.Name = Overloads->getName().getAsString();
    Shape.Callee = chooseByArity(Overloads->decls(), Count);
    const auto *Method = dyn_cast<UnresolvedMemberExpr>(Overloads);
    if (Method && !Method->isImplicitAccess())
      setReceiver(Shape, *Method->getBase(), Context);
  } else if (Dependent && !dependentField(Callee, Context)) {
    Shape.Name = Dependent->getMember().getAsString();
    Shape.Callee = chooseByArity(Resolver.resolveMemberExpr(Dependent), Count);
    if (!Dependent->isImplicitAccess())
      setReceiver(Shape, *Dependent->getBase(), Context);
  } else if (const auto *Scoped =
                 dyn_cast<DependentScopeDeclRefExpr>(&Callee)) {
    Shape.Name = Scoped->getDeclName().getAsString();
    Shape.Callee = chooseByArity(Resolver.resolveDeclRefExpr(Scoped), Count);
  } else {
    Shape.Name = "operator()";
    setReceiver(Shape, Callee, Context);
  }
}

const Expr &withoutArrow(const Expr &Receiver) {
  const Expr *Written = Receiver.IgnoreImplicit();
  const auto *Arrow = dyn_cast<CXXOperatorCallExpr>(Written);
  return Arrow && Arrow->getOperator() == OO_Arrow
             ? withoutArrow(*Arrow->getArg(0))
             : *Written;
}

static void skipLayerQuantizers(CallShape &Shape, ASTContext &Context) {
  const auto *Inner = dyn_cast<CallExpr>(&withoutArrow(*Shape.Receiver));
  if (!Inner || Inner->getNumArgs() == 0)
    return;
  // Spelled out, since resolving each link of a chain would resolve the rest.
  bool IsOperator = isa<CXXOperatorCallExpr>(Inner);
  CallShape Wrapper;
  setReceiver(Wrapper, IsOperator ? *Inner->getArg(0) : *Inner->getCallee(),
              Context);
  if ((isNamed(Wrapper.ReceiverClass, "attnquant", "LayerQuantizers") ||
       isNamed(Wrapper.ReceiverClass, "attnquant", "StockQuantizers")) &&
      Inner->getNumArgs() > IsOperator) {
    Shape.Quantizers = Wrapper.Receiver;
    setReceiver(Shape, *Inner->getArg(IsOperator), Context);
  }
}

bool resolveMethod(CallShape &Shape, ASTContext &Context) {
  auto Find = [&](DeclarationName Name) {
    return findMethod(*Shape.ReceiverClass, Name, Shape.Arguments.size());
  };
  const FunctionDecl *Found = nullptr;
  if (Shape.Name != "operator()") {
    Found = Find(&Context.Idents.get(Shape.Name));
  } else {
    // Calling a module holder calls its module's forward.
    const FunctionDecl *Own =
        Find(Context.DeclarationNames.getCXXOperatorName(OO_Call));
    const FunctionDecl *Forward = Find(&Context.Idents.get("forward"));
    Found = Forward && (Shape.Callee || !Own) ? Forward : Own;
  }
  if (Found) {
    Shape.Callee = Found;
    Shape.Name = Found->getNameAsString();
  }
  return Found;
}

/// `at::_ops::softmax_int::call` is `softmax`, and its class says so.
static void skipDispatcher(CallShape &Shape, const CXXRecordDecl &Class,
                           ASTContext &Context) {
  const auto *Name =
      Class.lookup(&Context.Idents.get("name")).find_first<VarDecl>();
  const auto *Text = Name && Name->getAnyInitializer()
                         ? dyn_cast<StringLiteral>(
                               Name->getAnyInitializer()->IgnoreParenImpCasts())
                         : nullptr;
  if (!Text)
    return;
  Shape.Name = Text->getString().rsplit("::").second;
  if (Class.getName().ends_with("_out"))
    Shape.Name += "_outf";
  Shape.IsIndirect = true;
}

/// `F::apply(x)` of an autograd function runs `F::forward(context, x)`.
static void skipAutograd(CallShape &Shape, const CXXRecordDecl &Class,
                         ASTContext &Context) {
  const auto *Base = dyn_cast<ClassTemplateSpecializationDecl>(&Class);
  CallShape Forward = Shape;
  Forward.Name = "forward";
  Forward.ReceiverClass =
      Base ? recordOf(Base->getTemplateArgs()[0].getAsType()) : nullptr;
  Forward.Arguments.insert(Forward.Arguments.begin(), nullptr);
  Forward.IsIndirect = true;
  if (Forward.ReceiverClass && resolveMethod(Forward, Context))
    Shape = std::move(Forward);
}

/// Looks behind LibTorch's static functions that only pass a call on.
static void skipForwarders(CallShape &Shape, ASTContext &Context) {
  if (!Shape.Arguments.empty() &&
      isNamed(recordOf(Shape.Arguments[0]->getType()), "c10",
              "DispatchKeySet")) {
    Shape.Arguments.erase(Shape.Arguments.begin());
    Shape.IsIndirect = true;
  }
  const auto *Method = dyn_cast<CXXMethodDecl>(Shape.Callee);
  if (!Method || !Method->isStatic())
    return;
  const CXXRecordDecl &Class = *Method->getParent();
  if (const auto *Namespace = dyn_cast<NamespaceDecl>(Class.getDeclContext());
      Namespace && Namespace->getName() == "_ops")
    skipDispatcher(Shape, Class, Context);
  else if (Shape.Name == "apply" && isNamed(&Class, "torch", "Function"))
    skipAutograd(Shape, Class, Context);
}

CallShape resolveCall(const CallExpr &Call, ASTContext &Context) {
  CallShape Shape;
  for (const Expr *Argument : Call.arguments())
    if (!isa<CXXDefaultArgExpr>(Argument))
      Shape.Arguments.push_back(Argument);

  const auto *Method = dyn_cast_or_null<CXXMethodDecl>(Call.getDirectCallee());
  if (Method && isa<CXXOperatorCallExpr>(Call)) {
    Shape.Callee = Method;
    setReceiver(Shape, *Shape.Arguments.front(), Context);
    Shape.Arguments.erase(Shape.Arguments.begin());
  } else {
    resolveCallee(Shape, *Call.getCallee()->IgnoreParenImpCasts(), Context);
  }
  if (Shape.Callee)
    Shape.Name = Shape.Callee->getNameAsString();

  if (Shape.Receiver)
    skipLayerQuantizers(Shape, Context);

  bool IsLibTorch = Shape.Callee && isInLibTorch(*Shape.Callee);
  if (Shape.Name == "operator()" && Shape.ReceiverClass &&
      (!Shape.Callee || IsLibTorch))
    resolveMethod(Shape, Context);
  else if (IsLibTorch)
    skipForwarders(Shape, Context);
  return Shape;
}

} // namespace attnquant
