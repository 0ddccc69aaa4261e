#include "Syntax/Substitute.h"

#include "Ops/TorchOps.h"

#include "clang/AST/ASTContext.h"
#include "clang/AST/DeclTemplate.h"

using namespace clang;

namespace attnquant {

/// The type that a call looks its callee up in.
static QualType scopeOf(const CallExpr &Call, const CallShape &Open,
                        ASTContext &Context) {
  if (const auto *Scoped = dyn_cast<DependentScopeDeclRefExpr>(
          Call.getCallee()->IgnoreParenImpCasts()))
    return {Scoped->getQualifier()->getAsType(), 0};
  if (!Open.Receiver)
    return {};
  const Expr &Receiver = *Open.Receiver->IgnoreParenImpCasts();
  // `q.matmul(k)` is a tensor's in some unit, whatever q is in this one.
  if (isa<DeclRefExpr>(Receiver) && lookupOp(Open.Name).Kind != Op::Opaque)
    return {};
  // As `self()` in `self().weigh(scores)`.
  if (const auto *Getter = dyn_cast<CallExpr>(&Receiver);
      Getter && Getter->getNumArgs() == 0)
    if (const FunctionDecl *Callee = resolveCall(*Getter, Context).Callee)
      return Callee->getReturnType();
  return Receiver.getType();
}

/// Looks through references, pointers and smart pointers.
static const TemplateTypeParmType *parameterOf(QualType Type) {
  if (Type.isNull())
    return nullptr;
  Type = Type.getNonReferenceType();
  if (Type->isPointerType())
    Type = Type->getPointeeType();
  if (const auto *Pointer = Type->getAs<TemplateSpecializationType>())
    if (isPointerLike(recordOf(Type)) && !Pointer->template_arguments().empty())
      if (const TemplateArgument &Held = Pointer->template_arguments()[0];
          Held.getKind() == TemplateArgument::Type)
        Type = Held.getAsType();
  return Type->getAs<TemplateTypeParmType>();
}

/// The argument lists of the outermost template around Inside.
static std::vector<const TemplateArgumentList *>
argumentLists(const DeclContext *Inside) {
  std::vector<const TemplateArgumentList *> Lists;
  for (; Inside; Inside = Inside->getParent()) {
    const Decl &Around = *cast<Decl>(Inside);
    if (Around.getDescribedTemplateParams())
      Lists.clear();
    const TemplateDecl *Template = Around.getDescribedTemplate();
    if (const auto *Class = dyn_cast_or_null<ClassTemplateDecl>(Template))
      for (const ClassTemplateSpecializationDecl *Made :
           Class->specializations())
        Lists.push_back(&Made->getTemplateArgs());
    if (const auto *Function = dyn_cast_or_null<FunctionTemplateDecl>(Template))
      for (const FunctionDecl *Made : Function->specializations())
        Lists.push_back(Made->getTemplateSpecializationArgs());
  }
  return Lists;
}

std::vector<CallShape> substituteCall(const CallExpr &Call,
                                      const CallShape &Open,
                                      const DeclContext &Inside) {
  ASTContext &Context = Inside.getParentASTContext();
  const TemplateTypeParmType *Parameter =
      parameterOf(scopeOf(Call, Open, Context));
  if (!Parameter || Parameter->getDepth() != 0)
    return {};

  std::vector<CallShape> Shapes;
  for (const TemplateArgumentList *List : argumentLists(&Inside)) {
    if (!List || Parameter->getIndex() >= List->size())
      return {};
    const TemplateArgument &Argument = List->get(Parameter->getIndex());
    const CXXRecordDecl *Class = Argument.getKind() == TemplateArgument::Type
                                     ? objectClass(Argument.getAsType())
                                     : nullptr;
    // A lambda is followed as a value, and a tensor by its methods' names.
    if (!Class || Class->isLambda() || rootNamespace(*Class) == "at")
      return {};
    CallShape Shape = Open;
    Shape.ReceiverClass = Class;
    if (!resolveMethod(Shape, Context))
      return {};
    if (llvm::none_of(Shapes, [&](const CallShape &Other) {
          return Other.Callee == Shape.Callee;
        }))
      Shapes.push_back(std::move(Shape));
  }
  return Shapes;
}

} // namespace attnquant
