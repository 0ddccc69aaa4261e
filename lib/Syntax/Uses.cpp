#include "Syntax/Uses.h"

#include "Syntax/ByteUses.h"
#include "Syntax/ChildUses.h"
#include "Syntax/Resolve.h"

#include "clang/AST/ASTContext.h"
#include "clang/AST/CXXInheritance.h"
#include "clang/AST/DeclFriend.h"
#include "clang/AST/DeclTemplate.h"

using namespace clang;

namespace attnquant {
namespace {

class UseFinder {
public:
  UseFinder(Locator &Where, Program &Result)
      : Bytes(Where, Result), Where(Where), Uses(Result.Uses),
        Children(Where, Result.Uses) {}

  void visit(const Decl *D);

  ByteUses Bytes;

private:
  template <typename Template> void visitInstantiations(const Decl *D) {
    if (const auto *Found = dyn_cast<Template>(D);
        Found && D->isCanonicalDecl())
      for (const Decl *Each : Found->specializations())
        visit(Each);
  }
  void visitCode(const Stmt *Root, const Decl &In);
  void addSharedModule(const CXXRecordDecl &D);

  Locator &Where;
  ClassUses &Uses;
  ChildUses Children;
  llvm::DenseSet<const Decl *> Seen;
};

void UseFinder::visitCode(const Stmt *Root, const Decl &In) {
  // In the order of the source, and without recursion.
  llvm::SmallVector<const Stmt *> Pending = {Root};
  while (!Pending.empty()) {
    const Stmt *S = Pending.pop_back_val();
    if (!S)
      continue;
    Bytes.visit(*S);
    Children.visit(*S, *Root, In);
    if (const auto *Closure = dyn_cast<LambdaExpr>(S))
      if (const Decl *Generic = Closure->getDependentCallOperator())
        visitInstantiations<FunctionTemplateDecl>(Generic);
    size_t Count = Pending.size();
    llvm::append_range(Pending, S->children());
    std::reverse(Pending.begin() + Count, Pending.end());
  }
}

void UseFinder::addSharedModule(const CXXRecordDecl &D) {
  std::vector<const CXXRecordDecl *> Parts = allBases(D);
  Parts.push_back(&D);
  std::vector<ClassId> Sharers;
  for (const CXXRecordDecl *Part : Parts) {
    if (isModuleItself(Part)) {
      // Bases with a Module each have children of their own.
      CXXBasePaths Paths;
      if (D.isDerivedFrom(Part, Paths) &&
          Paths.isAmbiguous(
              Part->getTypeForDecl()->getCanonicalTypeUnqualified()))
        return;
    } else if (Part && derivesFrom(*Part, "torch::nn::Module")) {
      if (std::optional<ClassId> Id = Where.classId(*Part))
        Sharers.push_back(*Id);
    }
  }
  SourceLocation Meeting = D.getLocation();
  if (const auto *Instance = dyn_cast<ClassTemplateSpecializationDecl>(&D);
      Instance && Where.file(Instance->getPointOfInstantiation()))
    Meeting = Instance->getPointOfInstantiation();
  if (Sharers.size() > 1)
    Uses.SharedModules.try_emplace(std::move(Sharers), Where.place(Meeting));
}

void UseFinder::visit(const Decl *D) {
  if (!D || D->isImplicit() || !Where.file(D->getLocation()) ||
      !Seen.insert(D).second)
    return;
  if (const auto *Friend = dyn_cast<FriendDecl>(D))
    return visit(Friend->getFriendDecl());
  if (const auto *Template = dyn_cast<TemplateDecl>(D)) {
    visit(Template->getTemplatedDecl());
    visitInstantiations<ClassTemplateDecl>(D);
    visitInstantiations<FunctionTemplateDecl>(D);
    visitInstantiations<VarTemplateDecl>(D);
  } else if (const auto *Record = dyn_cast<CXXRecordDecl>(D)) {
    if (!Record->isThisDeclarationADefinition())
      return;
    Bytes.visit(*Record);
    Children.visit(*Record);
    addSharedModule(*Record);
  } else if (const auto *F = dyn_cast<FunctionDecl>(D)) {
    // A template's instantiation may have its body on another declaration.
    if (!F->doesThisDeclarationHaveABody())
      return visit(F->getDefinition());
    if (const auto *Constructor = dyn_cast<CXXConstructorDecl>(F))
      for (const CXXCtorInitializer *Each : Constructor->inits())
        visitCode(Each->getInit(), *D);
    visitCode(F->getBody(), *D);
    Children.visit(*F);
  } else if (const auto *Field = dyn_cast<FieldDecl>(D)) {
    visitCode(Field->getInClassInitializer(), *D);
  } else if (const auto *Variable = dyn_cast<VarDecl>(D);
             Variable && !Variable->isLocalVarDeclOrParm()) {
    visitCode(Variable->getInit(), *D);
  }
  if (const auto *Scope = dyn_cast<DeclContext>(D))
    for (const Decl *Inner : Scope->noload_decls())
      visit(Inner);
}

} // namespace

void findUses(ArrayRef<Decl *> TopLevel, Locator &Where, Program &Result) {
  UseFinder Finder(Where, Result);
  for (const Decl *D : TopLevel)
    Finder.visit(D);
  Finder.Bytes.finish();
}

} // namespace attnquant
