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

static bool takesTemporary(const FunctionDecl &F, unsigned Index) {
  if (F.param_empty() ||
      (Index >= F.getNumParams() && !F.parameters().back()->isParameterPack()))
    return false;
  QualType Type = F.getParamDecl(std::min(Index, F.getNumParams() - 1))
                      ->getType()
                      .getNonPackExpansionType();
  Node::Types Taken = classify(Type);
  return Type->isRValueReferenceType() &&
         (Taken == Node::Tensor || Taken == Node::Dependent);
}

/// The functions of Callee's name that the call can see, Callee among them.
static llvm::SmallPtrSet<const FunctionDecl *, 4>
overloads(const FunctionDecl &Callee, const DeclContext &Caller) {
  SmallVector<const DeclContext *> Scopes = {Callee.getDeclContext()};
  if (!isa<CXXMethodDecl>(Callee))
    for (const DeclContext *Scope = &Caller; Scope; Scope = Scope->getParent())
      if (Scope->isFileContext()) {
        Scopes.push_back(Scope);
        for (const UsingDirectiveDecl *Using : Scope->using_directives())
          Scopes.push_back(Using->getNominatedNamespace());
      }
  llvm::SmallPtrSet<const FunctionDecl *, 4> Found;
  for (const DeclContext *Scope : Scopes)
    for (const NamedDecl *D :
         Scope->getRedeclContext()->lookup(Callee.getDeclName()))
      if (const FunctionDecl *F = D->getUnderlyingDecl()->getAsFunction();
          F && F->getMinRequiredArguments() <= Callee.getNumParams())
        Found.insert(F->getCanonicalDecl());
  return Found;
}

void notePassing(const FunctionDecl &Callee, unsigned Index,
                 const Expr &Argument, const DeclContext &Caller,
                 Node &Lowered) {
  if (Index >= Callee.getNumParams())
    return;
  QualType Type = writtenType(Callee, Index);
  bool IsShared = Type->isLValueReferenceType() || Type->isPointerType();
  Lowered.Mutable = IsShared && !Type->getPointeeType().isConstQualified();
  Lowered.ByReference = Type->isReferenceType();
  Lowered.IsMoved &= !IsShared;
  if (!Lowered.mayBeTensor() || isInLibTorch(Callee))
    return;

  const FunctionDecl *Pattern = Callee.getTemplateInstantiationPattern();
  const FunctionDecl &Own = *(Pattern ? Pattern : &Callee)->getCanonicalDecl();
  auto All = overloads(Own, Caller);
  // In a template, Callee is only the first that fits by its arity.
  bool Differs =
      All.size() > 1 && llvm::any_of(All, [&](const FunctionDecl *F) {
        return (F != &Own || Argument.isTypeDependent()) &&
               takesTemporary(*F, Index);
      });
  Lowered.ShowsIdentity |= Differs && Lowered.IsForwarded;
  if (Differs && (Lowered.IsForwarded ||
                  Argument.IgnoreUnlessSpelledInSource()->isLValue()))
    Lowered.Hazard = "would select an overload for temporaries";
}

} // namespace attnquant
