#include "Syntax/Lowering.h"

#include "Ops/TorchOps.h"
#include "Syntax/Passing.h"
#include "Syntax/Substitute.h"

#include "clang/AST/ASTContext.h"
#include "llvm/ADT/StringSwitch.h"

using namespace clang;

namespace attnquant {

/// The ATen function behind an operator on tensors.
static StringRef tensorOperation(StringRef Spelling) {
  return llvm::StringSwitch<StringRef>(Spelling)
      .Case("+", "add")
      .Case("-", "sub")
      .Case("*", "mul")
      .Case("/", "div")
      .Case("+=", "add_")
      .Case("-=", "sub_")
      .Case("*=", "mul_")
      .Case("/=", "div_")
      .Default("eq");
}

Node Lowering::lowerOperator(StringRef Spelling,
                             ArrayRef<const Expr *> Operands) {
  Node N = named(make(Node::Operator), Spelling.str());
  for (const Expr *Operand : Operands)
    N.Children.push_back(lower(Operand));
  Node &First = N.Children.front();
  if (Operands.size() == 1 && llvm::is_contained({"*", "&", "->"}, Spelling)) {
    First.Bytes = {};
    First.ShowsIdentity |= Spelling == "&";
    return std::move(First);
  }
  if (Spelling == "=") {
    N.Kind = Node::Assign;
  } else if (Spelling == ",") {
    N.Kind = Node::Block;
  } else if (Spelling == "[]" && First.Type == Node::Tensor) {
    N.Children.insert(N.Children.begin() + 1, make(Node::Integer));
    N.Kind = Node::Library;
    N.Name = "select";
  } else if (Spelling == "[]") {
    N.Kind = Node::Element;
  } else if (Spelling != "!" &&
             llvm::any_of(N.Children, std::mem_fn(&Node::mayBeTensor))) {
    N.Kind = Node::Library;
    N.Name = tensorOperation(Spelling);
  } else if (llvm::is_contained({"++", "--", "+=", "-=", "*=", "/=", "%=", "|=",
                                 "&=", "^=", "<<=", ">>="},
                                Spelling)) {
    Node Target = First.Kind == Node::Variable || First.Kind == Node::Field
                      ? First
                      : Node();
    return make(Node::Assign, std::move(Target), std::move(N));
  }
  return N;
}

Node Lowering::withArguments(Node N, const CallShape &Shape) {
  for (auto [Index, Argument] : llvm::enumerate(Shape.Arguments)) {
    Node &Lowered = N.Children.emplace_back(lower(Argument));
    if (Shape.Callee && Argument && N.Kind != Node::Tuple)
      notePassing(*Shape.Callee, Index, *Argument, *Inside, Lowered);
  }
  return N;
}

static std::optional<int64_t> templateIndex(const CallExpr &E) {
  const Expr *Callee = E.getCallee()->IgnoreParenImpCasts();
  ArrayRef<TemplateArgumentLoc> Arguments;
  if (const auto *Name = dyn_cast<DeclRefExpr>(Callee))
    Arguments = Name->template_arguments();
  else if (const auto *Overloads = dyn_cast<OverloadExpr>(Callee))
    Arguments = Overloads->template_arguments();
  if (Arguments.empty() ||
      Arguments[0].getArgument().getKind() != TemplateArgument::Expression)
    return std::nullopt;
  const auto *Index = dyn_cast<IntegerLiteral>(
      Arguments[0].getSourceExpression()->IgnoreParenImpCasts());
  return Index ? Index->getValue().trySExtValue() : std::nullopt;
}

Node Lowering::lowerMove(const Expr &Moved) {
  Node N = lower(&Moved);
  N.IsMoved =
      N.mayBeTensor() && Moved.IgnoreUnlessSpelledInSource()->isLValue();
  const auto *Name = dyn_cast<DeclRefExpr>(Moved.IgnoreParenImpCasts());
  N.IsLocal = Name && N.Kind == Node::Variable &&
              !Name->getDecl()->getType()->isReferenceType();
  return N;
}

/// What make_unique or emplace constructs from tensors, for a pointer, an
/// optional or a list of that type.
std::optional<Node> Lowering::lowerEmplaced(const CXXRecordDecl *Holder,
                                            const CallShape &Shape) {
  const auto *Template =
      dyn_cast_or_null<ClassTemplateSpecializationDecl>(Holder);
  if (!Template || rootNamespace(*Template) != "std" ||
      Template->getName().ends_with("map") ||
      Template->getTemplateArgs()[0].getKind() != TemplateArgument::Type)
    return std::nullopt;
  QualType Type = Template->getTemplateArgs()[0].getAsType();
  const CXXRecordDecl *Class = writtenDefinition(recordOf(Type));
  size_t Count = Shape.Arguments.size();
  if (Count == 1 && Class && Class->isAggregate() &&
      Class == writtenDefinition(recordOf(Shape.Arguments[0]->getType())))
    return lower(Shape.Arguments[0]);
  if (llvm::none_of(Shape.Arguments, [](const Expr *Argument) {
        return classify(Argument->getType()) == Node::Tensor;
      }))
    return std::nullopt;
  if (classify(Type) == Node::Tensor)
    return lower(Shape.Arguments[0]);
  if (isNamed(Class, "std", "pair") || isNamed(Class, "std", "tuple"))
    return withArguments(make(Node::Tuple), Shape);
  if (!Class || !Where.classId(*Class) ||
      derivesFrom(*Class, "torch::nn::Module"))
    return std::nullopt;

  Node Members = make(Node::Record);
  if (Class->isAggregate()) {
    for (auto [Field, Value] : llvm::zip(Class->fields(), Shape.Arguments))
      Members.Children.push_back(field(*Field, lower(Value)));
    return Members;
  }
  CallShape Made = Shape;
  Made.Callee = nullptr;
  for (const CXXConstructorDecl *Constructor : Class->ctors())
    if (Constructor->isUserProvided() &&
        !Constructor->isCopyOrMoveConstructor() &&
        Constructor->getMinRequiredArguments() <= Count &&
        Count <= Constructor->getNumParams() &&
        std::exchange(Made.Callee, Constructor))
      return std::nullopt;
  Node N = make(Node::Construct, std::move(Members));
  N.Callee = Made.Callee ? Where.declaration(*Made.Callee) : nullptr;
  return N.Callee ? std::optional(withArguments(std::move(N), Made))
                  : std::nullopt;
}

/// Containers, tuples, optionals and pointers hand values on unchanged.
std::optional<Node> Lowering::lowerStandardCall(const CallExpr &E,
                                                const CallShape &Shape) {
  auto IsOneOf = [&](std::initializer_list<StringRef> Names) {
    return llvm::is_contained(Names, Shape.Name);
  };
  size_t Count = Shape.Arguments.size();
  if (!Shape.Receiver) {
    if (IsOneOf({"make_tuple", "make_pair", "tie", "forward_as_tuple"}))
      return withArguments(make(Node::Tuple), Shape);
    if (Count == 1 && IsOneOf({"move", "move_if_noexcept", "forward"})) {
      Node N = lowerMove(*Shape.Arguments[0]);
      N.IsForwarded = Shape.Name == "forward";
      return N;
    }
    if (Count == 1 && IsOneOf({"ref", "cref", "as_const", "make_optional"}))
      return lower(Shape.Arguments[0]);
    if (IsOneOf({"make_unique", "make_shared", "make_optional"}))
      return lowerEmplaced(recordOf(E.getType()), Shape);
    if (Count == 1 && IsOneOf({"get"})) {
      std::optional<int64_t> Index = templateIndex(E);
      return make(Node::Element, lower(Shape.Arguments[0]),
                  Index ? numbered(make(Node::Integer), *Index) : Node());
    }
    return std::nullopt;
  }
  if (Count == 0 && (IsOneOf({"value", "get", "ptr", "vec"}) ||
                     isa_and_present<CXXConversionDecl>(Shape.Callee)))
    return lower(Shape.Receiver);
  if (Count == 0 && IsOneOf({"front", "back", "top"}))
    return make(Node::Element, lower(Shape.Receiver),
                numbered(make(Node::Integer), Shape.Name == "front" ? 0 : -1));
  if (Count == 1 && IsOneOf({"at"}))
    return withArguments(make(Node::Element, lower(Shape.Receiver)), Shape);
  // A map's iterator stands for a pair.
  if (const CXXRecordDecl *Map = recordOf(Shape.Receiver->getType());
      Count == 1 && IsOneOf({"find"}) && Map && Map->getName().ends_with("map"))
    return make(
        Node::Tuple, Node(),
        withArguments(make(Node::Element, lower(Shape.Receiver)), Shape));
  if (Count == 1 && IsOneOf({"push_back", "emplace_back", "push"}))
    return withArguments(make(Node::Append, lower(Shape.Receiver)), Shape);
  if (Count == 1 && IsOneOf({"reset"}) &&
      isPointerLike(recordOf(Shape.Receiver->getType())))
    return withArguments(make(Node::Assign, lower(Shape.Receiver)), Shape);
  if (const CXXRecordDecl *Holder = recordOf(Shape.Receiver->getType());
      Shape.Name ==
      (isNamed(Holder, "std", "optional") ? "emplace" : "emplace_back"))
    if (std::optional<Node> Made = lowerEmplaced(Holder, Shape))
      return make(Shape.Name == "emplace" ? Node::Assign : Node::Append,
                  lower(Shape.Receiver), std::move(*Made));
  // Into a map, or to a place in a list that is not known.
  if (Count > 0 &&
      IsOneOf({"insert", "emplace", "try_emplace", "insert_or_assign",
               "push_front", "emplace_front"}) &&
      classify(Shape.Arguments.back()->getType()) == Node::Tensor) {
    Node Store =
        make(Node::Assign, make(Node::Element, lower(Shape.Receiver), Node()),
             lower(Shape.Arguments.back()));
    Store.Since = 1;
    return Store;
  }
  return std::nullopt;
}

/// With its text. An implied `this` has none, and the offset of the call.
Node Lowering::lowerLayer(const CallExpr &E, const CallShape &Shape) {
  const Expr *Written =
      Shape.Receiver ? &withoutArrow(*Shape.Receiver) : nullptr;
  if (!Written || Written->isImplicitCXXThis()) {
    Node This = make(Node::This);
    This.Offset = Where.exactOffset(E.getBeginLoc(), *Result.File).value_or(0);
    This.InMacro = This.Offset == 0;
    return This;
  }
  Node Layer = lower(Written);
  Layer.Bytes = Where.exactRange(Written->getSourceRange(), *Result.File);
  return Layer;
}

Node Lowering::lowerCall(const CallExpr &E) {
  const auto *Operator = dyn_cast<CXXOperatorCallExpr>(&E);
  if (Operator && Operator->getOperator() != OO_Call) {
    const FunctionDecl *Callee = E.getDirectCallee();
    if (!Callee || Operator->isAssignmentOp() || !Where.declaration(*Callee))
      return lowerOperator(getOperatorSpelling(Operator->getOperator()),
                           ArrayRef(E.getArgs(), E.getNumArgs()));
  }

  CallShape Shape = resolveCall(E, Where.context());
  std::vector<CallShape> Shapes;
  if (!Shape.Callee)
    Shapes = substituteCall(E, Shape, *Inside);
  if (Shapes.empty() || Shapes.size() > SpareAlternatives + 1) {
    uint8_t Since = Shape.IsIndirect;
    Node N = lowerResolvedCall(E, std::move(Shape));
    N.Since |= Since;
    return N;
  }
  SpareAlternatives -= Shapes.size() - 1;
  Node Choice = make(Node::Try);
  for (CallShape &Each : Shapes) {
    Node &Arm =
        Choice.Children.emplace_back(lowerResolvedCall(E, std::move(Each)));
    Arm.Offset = Where.offset(E.getCallee()->getExprLoc());
    Arm.InMacro = Where.isInMacroBody(E.getCallee()->getExprLoc());
    Arm.Since = 1;
  }
  return Choice;
}

/// What attnquant's own runtime returns has passed a quantizer.
std::optional<Node> Lowering::lowerRuntimeCall(const CallShape &Shape) {
  if (isQuantizer(Shape.ReceiverClass) && !Shape.Arguments.empty() &&
      Shape.Name != "attach")
    return withArguments(named(make(Node::Quantize, lower(Shape.Receiver)),
                               Shape.Name == "operator()" ? "" : Shape.Name),
                         Shape);
  if (!Shape.Callee || rootNamespace(*Shape.Callee) != "attnquant")
    return std::nullopt;
  if (Shape.Name == "packable" || Shape.Name == "unpack") {
    Node Same = lower(Shape.Arguments.empty() ? nullptr : Shape.Arguments[0]);
    Same.IsPackable |= Shape.Name == "packable";
    return Same;
  }
  if (Shape.Name == "decode" && Shape.Arguments.size() >= 2)
    return withArguments(make(Node::Quantize), Shape);
  if (Shape.Receiver && (Shape.Name == "keys" || Shape.Name == "values"))
    return numbered(make(Node::Cached, lower(Shape.Receiver)),
                    Shape.Name == "values");
  return std::nullopt;
}

Node Lowering::lowerUserCall(const CallExpr &E, const CallShape &Shape,
                             std::shared_ptr<const Declaration> Callee) {
  const auto *Method = dyn_cast<CXXMethodDecl>(Shape.Callee);
  bool HasObject =
      Method && Method->isInstance() && !Method->getParent()->isLambda();
  Node N = named(make(Node::Call, !HasObject       ? Node()
                                  : Shape.Receiver ? lower(Shape.Receiver)
                                                   : make(Node::This)),
                 Callee->Name);
  N.Callee = std::move(Callee);
  const auto *Member = dyn_cast<MemberExpr>(E.getCallee()->IgnoreParens());
  N.IsVirtual =
      Method && Method->isVirtual() && Member && !Member->hasQualifier();
  N = withArguments(std::move(N), Shape);
  // A flag that is left to its default is a constant too.
  for (const Expr *Argument : E.arguments())
    if (isa<CXXDefaultArgExpr>(Argument))
      N.Children.push_back(isFlagOrCount(Argument->getType()) ? lower(Argument)
                                                              : Node());
  return N;
}

Node Lowering::lowerResolvedCall(const CallExpr &E, CallShape Shape) {
  const FunctionDecl *Callee = Shape.Callee;
  const auto *Method = dyn_cast_or_null<CXXMethodDecl>(Callee);
  bool IsCallOperator = Shape.Name == "operator()";
  auto OnReceiver = [&](Node::Kinds Kind, std::string Name) {
    Node N = named(make(Kind), std::move(Name));
    if (Shape.Receiver)
      N.Children.emplace_back(lower(Shape.Receiver)).IsMoved = false;
    return withArguments(std::move(N), Shape);
  };

  if (Callee && Callee->isNoReturn())
    return make(Node::Throw);
  if (std::optional<Node> N = lowerRuntimeCall(Shape))
    return std::move(*N);

  bool IsLocalLambda = Method && Method->getParent()->isLambda() &&
                       Method->getParent()->isLocalClass();
  if (auto Decl =
          Callee && !IsLocalLambda ? Where.declaration(*Callee) : nullptr)
    return lowerUserCall(E, Shape, std::move(Decl));

  if (IsCallOperator || Shape.Name == "forward") {
    std::string Layer = layerName(Shape.ReceiverClass);
    if (Layer.empty() && Method)
      Layer = layerName(Method->getParent());
    // What these two do depends on the layers that they were given.
    bool IsAny = isNamed(Shape.ReceiverClass, "torch", "AnyModule");
    if (IsAny || !Layer.empty()) {
      Node Call = named(make(Node::Library), IsAny ? "nn::AnyModule" : Layer);
      if (IsAny || Layer == "nn::Sequential") {
        Call.Kind = Node::Invoke;
        Call.Children.push_back(lowerLayer(E, Shape));
      } else {
        Call.Layer = std::make_shared<Node>(lowerLayer(E, Shape));
      }
      Call.Holder = lower(Shape.Quantizers).Name;
      return withArguments(std::move(Call), Shape);
    }
  }
  if (IsCallOperator)
    return OnReceiver(Node::Invoke, "");
  // Its options are what gets wrapped.
  if (Shape.Name == "multi_head_attention_forward" &&
      Shape.Arguments.size() == 4) {
    Node N = OnReceiver(Node::Library, Shape.Name);
    N.Children.back().Bytes = Where.exactRange(
        Shape.Arguments.back()->getSourceRange(), *Result.File);
    return N;
  }

  // A method that a template leaves open is taken for a tensor's, unless it is
  // unknown and takes a tensor, as a policy's would.
  bool IsPolicy =
      lookupOp(Shape.Name).Kind == Op::Opaque &&
      llvm::any_of(Shape.Arguments, [](const Expr *Argument) {
        return Argument && (Argument->isTypeDependent() ||
                            classify(Argument->getType()) == Node::Tensor);
      });
  bool IsLibTorch =
      Callee ? isInLibTorch(*Callee) : Shape.Receiver && !IsPolicy;
  if (!Callee || IsLibTorch || rootNamespace(*Callee) == "std") {
    if (std::optional<Node> N = lowerStandardCall(E, Shape))
      return std::move(*N);
    bool IsOnThis = isa_and_present<CXXThisExpr>(
        Shape.Receiver ? Shape.Receiver->IgnoreParenImpCasts() : nullptr);
    if (IsOnThis)
      Shape.Receiver = nullptr;
    if (Callee || (Shape.Receiver && !IsOnThis) ||
        StringRef(Shape.Name).starts_with("register_"))
      return OnReceiver(IsLibTorch ? Node::Library : Node::Unknown, Shape.Name);
  }
  // In a template, a call without a qualifier finds LibTorch by its arguments.
  bool IsLeftOpen = !Callee && lookupOp(Shape.Name).Kind != Op::Opaque;
  return OnReceiver(IsLeftOpen ? Node::Library : Node::External, Shape.Name);
}

Node Lowering::lowerConstruction(const CXXConstructExpr &E) {
  const CXXConstructorDecl *Constructor = E.getConstructor();
  const CXXRecordDecl *Class = Constructor->getParent();
  CallShape Shape;
  Shape.Callee = Constructor;
  for (const Expr *Argument : E.arguments())
    if (!isa<CXXDefaultArgExpr>(Argument))
      Shape.Arguments.push_back(Argument);
  size_t Count = Shape.Arguments.size();

  if (Constructor->isCopyOrMoveConstructor())
    return lower(Shape.Arguments[0]);
  if (std::string Layer = layerName(objectClass(E.getType())); !Layer.empty()) {
    if (Count == 1 && Shape.Arguments[0]->getType()->isNullPtrType())
      return make(Node::Unknown);
    return withArguments(named(make(Node::Unknown), Layer), Shape);
  }
  if (auto Decl = Where.declaration(*Constructor)) {
    // A submodule is followed through its methods, not its constructor.
    if (derivesFrom(*Class, "torch::nn::Module") ||
        !Constructor->isUserProvided())
      return withArguments(make(Node::Unknown), Shape);
    Node N = make(Node::Construct, make(Node::Record));
    N.Callee = std::move(Decl);
    return withArguments(std::move(N), Shape);
  }
  bool IsList = llvm::is_contained({"tuple", "pair"}, Class->getName());
  if (Class->getName() == "Slice")
    return withArguments(named(make(Node::Unknown), "Slice"), Shape);
  if (Count == 0)
    return make(classify(E.getType()) == Node::Tensor ? Node::None
                                                      : Node::Tuple);
  // vector(n) makes n elements; any other single argument is converted.
  bool IsSized = Class->getName() == "vector" &&
                 Shape.Arguments[0]->getType()->isIntegerType();
  if (Count == 1 && !IsSized)
    return lower(Shape.Arguments[0]);
  return withArguments(make(IsList ? Node::Tuple : Node::Unknown), Shape);
}

} // namespace attnquant
