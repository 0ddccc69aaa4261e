// Clang 20 made this class public. For Clang 19, here is the part that the
// analysis uses: a dependent name is looked up in the primary template.

#ifndef ATTNQUANT_PARSE_CLANG19_HEURISTICRESOLVER_H
#define ATTNQUANT_PARSE_CLANG19_HEURISTICRESOLVER_H

#include "clang/AST/DeclTemplate.h"
#include "clang/AST/ExprCXX.h"

#include <vector>

namespace clang {

class HeuristicResolver {
public:
  using Decls = std::vector<const NamedDecl *>;

  explicit HeuristicResolver(ASTContext &) {}

  Decls resolveMemberExpr(const CXXDependentScopeMemberExpr *Member) const {
    if (Decls Found = lookup(Member->getQualifier(), Member->getMember());
        !Found.empty())
      return Found;
    QualType Object = Member->isImplicitAccess() ? Member->getBaseType()
                                                 : typeOf(*Member->getBase());
    if (Member->isArrow())
      Object = pointee(Object);
    return lookup(Object.getTypePtrOrNull(), Member->getMember());
  }

  Decls resolveDeclRefExpr(const DependentScopeDeclRefExpr *Name) const {
    return lookup(Name->getQualifier(), Name->getDeclName());
  }

private:
  QualType typeOf(const Expr &Value) const {
    if (const auto *Member =
            dyn_cast<CXXDependentScopeMemberExpr>(Value.IgnoreParenImpCasts()))
      for (const NamedDecl *Found : resolveMemberExpr(Member))
        if (const auto *Field = dyn_cast<FieldDecl>(Found))
          return Field->getType().getNonReferenceType();
    return Value.getType();
  }

  /// A template that is used with -> is taken for a smart pointer.
  static QualType pointee(QualType Pointer) {
    if (const auto *Smart = Pointer->getAs<TemplateSpecializationType>())
      if (auto Arguments = Smart->template_arguments();
          !Arguments.empty() &&
          Arguments[0].getKind() == TemplateArgument::Type)
        return Arguments[0].getAsType();
    return Pointer->getPointeeType();
  }

  static Decls lookup(const NestedNameSpecifier *Scope, DeclarationName Name) {
    return lookup(Scope ? Scope->getAsType() : nullptr, Name);
  }

  static Decls lookup(const Type *Owner, DeclarationName Name) {
    if (!Owner)
      return {};
    CXXRecordDecl *Class = Owner->getAsCXXRecordDecl();
    if (const auto *Named = Owner->getAs<TemplateSpecializationType>();
        Named && !Class)
      if (const auto *Template = dyn_cast_or_null<ClassTemplateDecl>(
              Named->getTemplateName().getAsTemplateDecl()))
        Class = Template->getTemplatedDecl();
    if (!Class || !Class->hasDefinition())
      return {};
    return Class->getDefinition()->lookupDependentName(
        Name, [](const NamedDecl *) { return true; });
  }
};

} // namespace clang

#endif // ATTNQUANT_PARSE_CLANG19_HEURISTICRESOLVER_H
