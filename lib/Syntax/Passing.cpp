#include "Syntax/Passing.h"

#include "Syntax/Resolve.h"

#include "clang/AST/DeclTemplate.h"

using namespace clang;

namespace attnquant {

/// The pattern's, since `T &&` also takes a temporary.
static QualType writtenType(const FunctionDecl &F, unsigned Index) {
  const FunctionDecl *Pattern = F.getTemplateInstantiationPattern();
  return (Pattern && Index < Pattern->getNumParams() ? *Pattern : F)
      .getParamDecl(Index)
      ->getType();
}

/// Whether a namesake would take a temporary more readily than Callee does.
static bool hasRvalueOverload(const FunctionDecl &Callee, unsigned Index) {
  const FunctionDecl *Pattern = Callee.getTemplateInstantiationPattern();
  const FunctionDecl &Own = *(Pattern ? Pattern : &Callee)->getCanonicalDecl();
  const DeclContext &Scope = *Own.getDeclContext()->getRedeclContext();
  return llvm::any_of(Scope.lookup(Own.getDeclName()), [&](const NamedDecl *D) {
    const FunctionDecl *Other = D->getUnderlyingDecl()->getAsFunction();
    if (!Other || Other->getCanonicalDecl() == &Own || Other->param_empty())
      return false;
    const ParmVarDecl &Last = *Other->parameters().back();
    if (!Last.isParameterPack() &&
        (Index >= Other->getNumParams() ||
         Other->getMinRequiredArguments() > Own.getNumParams()))
      return false;
    QualType Type =
        Other->getParamDecl(std::min(Index, Other->getNumParams() - 1))
            ->getType()
            .getNonPackExpansionType();
    Node::Types Taken = classify(Type);
    return Type->isRValueReferenceType() &&
           (Taken == Node::Tensor || Taken == Node::Dependent);
  });
}

void notePassing(const FunctionDecl &Callee, unsigned Index,
                 const Expr &Argument, Node &Lowered) {
  if (Index >= Callee.getNumParams())
    return;
  QualType Type = writtenType(Callee, Index);
  bool IsShared = Type->isLValueReferenceType() || Type->isPointerType();
  Lowered.Mutable = IsShared && !Type->getPointeeType().isConstQualified();
  Lowered.ByReference = Type->isReferenceType();
  Lowered.IsMoved &= !IsShared;
  bool IsNamed = Argument.IgnoreUnlessSpelledInSource()->isLValue();
  if (Lowered.mayBeTensor() && IsNamed && !isInLibTorch(Callee) &&
      hasRvalueOverload(Callee, Index))
    Lowered.Hazard = "would select an overload for temporaries";
}

} // namespace attnquant
