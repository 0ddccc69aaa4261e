#include "Syntax/Extract.h"

#include "Syntax/ByteUses.h"
#include "Syntax/Exits.h"
#include "Syntax/Lowering.h"
#include "Syntax/Uses.h"

#include "clang/AST/ASTContext.h"
#include "clang/AST/DeclFriend.h"
#include "clang/AST/DeclTemplate.h"
#include "llvm/ADT/Hashing.h"

using namespace clang;

namespace attnquant {
namespace {

class Extractor {
public:
  Extractor(Locator &Where, Program &Result) : Where(Where), Result(Result) {}

  void visit(const Decl &D);
  void addInactive(SourceRange Skipped);

private:
  /// Named is the variable that holds a lambda, or else the function.
  void addFunction(const FunctionDecl &D, const NamedDecl &Named,
                   SourceLocation Begin);
  void addClass(const CXXRecordDecl &D, SourceLocation Begin);
  void addMembers(const CXXRecordDecl &D, Class &C);
  void addMemberDefaults(const CXXRecordDecl &D, const ClassId &Id);
  bool isAtFileScope(const DeclContext &D, const FileRef &File);
  std::string qualifiedName(const NamedDecl &D) const;
  void addOverridden(const CXXMethodDecl &D, const FunctionId &Override);
  void finish(Function F);

  Locator &Where;
  Program &Result;
};

void Extractor::visit(const Decl &D) {
  if (D.isImplicit() || !Where.file(D.getLocation()))
    return;
  const Decl *Written = &D;
  if (const auto *Friend = dyn_cast<FriendDecl>(Written))
    Written = Friend->getFriendDecl();
  if (const auto *Template = dyn_cast_or_null<TemplateDecl>(Written))
    Written = Template->getTemplatedDecl();
  if (!Written)
    return;

  if (const auto *F = dyn_cast<FunctionDecl>(Written)) {
    if (!F->doesThisDeclarationHaveABody() || F->isTemplateInstantiation())
      return;
    addFunction(*F, *F, D.getBeginLoc());
  } else if (const auto *Record = dyn_cast<CXXRecordDecl>(Written)) {
    if (writtenDefinition(Record) != Record || Record->isLambda())
      return;
    addClass(*Record, D.getBeginLoc());
  } else if (const auto *Variable = dyn_cast<VarDecl>(Written)) {
    // A lambda outside any function is a free function by another spelling.
    const CXXRecordDecl *Closure = recordOf(Variable->getType());
    if (Closure && Closure->isLambda() && !Closure->isLocalClass())
      addFunction(*Closure->getLambdaCallOperator(), *Variable,
                  D.getBeginLoc());
  }
  if (const auto *Scope = dyn_cast<DeclContext>(Written))
    for (const Decl *Inner : Scope->noload_decls())
      visit(*Inner);
}

void Extractor::finish(Function F) {
  F.forEachNode([&](const Node &N) {
    F.Fingerprint = llvm::hash_combine(F.Fingerprint, N.Kind, N.Offset, N.Name);
  });
  Result.add(std::move(F));
}

void Extractor::addOverridden(const CXXMethodDecl &D,
                              const FunctionId &Override) {
  for (const CXXMethodDecl *Base : D.overridden_methods()) {
    if (std::shared_ptr<const Declaration> Decl = Where.declaration(*Base))
      Result.Overrides.emplace(Decl->Id, Override);
    addOverridden(*Base, Override);
  }
}

std::string Extractor::qualifiedName(const NamedDecl &D) const {
  PrintingPolicy Policy = Where.context().getPrintingPolicy();
  Policy.SuppressUnwrittenScope = true;
  std::string Name;
  llvm::raw_string_ostream Stream(Name);
  D.printQualifiedName(Stream, Policy);
  return Name;
}

void Extractor::addFunction(const FunctionDecl &D, const NamedDecl &Named,
                            SourceLocation Begin) {
  std::shared_ptr<const Declaration> Decl = Where.declaration(D);
  const Stmt *Body = D.getBody();
  if (!Decl || !Body || D.isDefaulted() || !Where.file(Body->getBeginLoc()))
    return;
  Function F;
  F.Decl = *Decl;
  F.File = Where.file(Body->getBeginLoc());
  F.Bytes = Where.extent({Begin, Body->getEndLoc()});
  F.IsConstructor = isa<CXXConstructorDecl>(D);
  F.IsShared = D.isExternallyVisible();
  F.QualifiedName = qualifiedName(Named);
  F.CanHoldStatics =
      !(D.isConstexpr() && &Named == &D) && isAtFileScope(D, F.File);
  if (const auto *Method = dyn_cast<CXXMethodDecl>(&D);
      Method && Method->isInstance() && !Method->getParent()->isLambda())
    F.Class = Where.classId(*Method->getParent());
  Where.noteSuppression({Begin, Body->getBeginLoc()},
                        {Begin, Body->getEndLoc()});

  if (!D.isFirstDecl())
    Where.noteSuppression(D.getFirstDecl()->getSourceRange(),
                          {Begin, Body->getEndLoc()});
  if (const auto *Method = dyn_cast<CXXMethodDecl>(&D))
    addOverridden(*Method->getCanonicalDecl(), Decl->Id);

  if (const auto *Try = dyn_cast<CXXTryStmt>(Body))
    Body = Try->getTryBlock();
  if (const auto *Block = dyn_cast<CompoundStmt>(Body))
    F.OpeningBrace = Where.exactOffset(Block->getLBracLoc(), *F.File);
  if (D.getOverloadedOperator() == OO_Equal)
    F.Exits = findExits(D, Where, *F.File);
  Lowering(Where, F).lowerFunction(D);
  finish(std::move(F));
}

/// Whether an include in its file would land outside every scope.
bool Extractor::isAtFileScope(const DeclContext &D, const FileRef &File) {
  for (const DeclContext *Scope = D.getLexicalParent();
       !Scope->isTranslationUnit(); Scope = Scope->getLexicalParent())
    if (Where.file(cast<Decl>(Scope)->getLocation()) != File)
      return false;
  return true;
}

void Extractor::addMembers(const CXXRecordDecl &D, Class &C) {
  C.EndsPublic = !D.isClass();
  for (const Decl *Member : D.decls()) {
    if (Member->isImplicit())
      continue;
    if (isa<AccessSpecDecl>(Member)) {
      C.EndsPublic = Member->getAccess() == AS_public;
      continue;
    }
    if (auto Offset = Where.exactOffset(Member->getBeginLoc(), *C.File))
      C.LastMember = Offset;
    if (const auto *Field = dyn_cast<FieldDecl>(Member);
        Field && isQuantizer(recordOf(Field->getType())))
      C.Quantizers.insert(Field->getNameAsString());

    const auto *Method =
        dyn_cast_or_null<CXXMethodDecl>(Member->getAsFunction());
    if (!Method || Method->isPureVirtual() || Method->isDeleted() ||
        Method->isDefaulted() || Method->getMostRecentDecl()->isDefaulted() ||
        isa<CXXDestructorDecl>(Method))
      continue;
    std::shared_ptr<const Declaration> Decl = Where.declaration(*Method);
    if (!Decl)
      continue;
    C.Methods.push_back(*Decl);
    if (Decl->Name == "reset" && Method->param_empty() && Method->isInstance())
      C.Reset = *Decl;
    if (Method->isCopyAssignmentOperator() ||
        Method->isMoveAssignmentOperator())
      C.Assignments.push_back(*Decl);
  }
}

void Extractor::addMemberDefaults(const CXXRecordDecl &D, const ClassId &Id) {
  const Class &C = Result.Classes[Id];
  Function F;
  F.Decl = {{"defaults of " + C.QualifiedName, Id.first}, C.Name, C.Name};
  F.File = C.File;
  F.Bytes = {Id.second, Id.second};
  F.Class = Id;
  F.IsConstructor = true;
  Lowering(Where, F).lowerMemberDefaults(D);
  if (!F.Body.Children.empty())
    finish(std::move(F));
}

void Extractor::addClass(const CXXRecordDecl &D, SourceLocation Begin) {
  std::optional<ClassId> Id = Where.classId(D);
  if (!Id)
    return;
  Class &C = Result.Classes[*Id] = {};
  C.Id = *Id;
  C.Name = D.getNameAsString();
  C.QualifiedName = qualifiedName(D);
  C.File = Where.file(D.getLocation());
  C.Bytes = Where.extent({Begin, D.getEndLoc()});
  if (isAtFileScope(D, C.File))
    C.MembersAt = Where.exactOffset(D.getBraceRange().getEnd(), *C.File);
  C.IsModule = derivesFrom(D, "torch::nn::Module");
  C.IsCloneable = derivesFrom(D, "torch::nn::Cloneable");
  C.IsTemplate = D.isDependentContext();
  C.IsPlain = isPlain(D);
  C.HasVirtualBase =
      D.getNumVBases() > 0 ||
      llvm::any_of(D.bases(), std::mem_fn(&CXXBaseSpecifier::isVirtual));
  for (const CXXRecordDecl *Base : allBases(D))
    if (!Base)
      C.HasUnknownBase = true;
    else if (std::optional<ClassId> BaseId = Where.classId(*Base))
      C.Bases.push_back(*BaseId);
    else
      C.ExtendsLayer |=
          !llvm::is_contained({"", "nn::Cloneable"}, layerName(Base));
  Where.noteSuppression({Begin, D.getBraceRange().getBegin()},
                        {Begin, D.getEndLoc()});
  addMembers(D, C);
  addMemberDefaults(D, *Id);
}

void Extractor::addInactive(SourceRange Skipped) {
  if (FileRef File = Where.file(Skipped.getBegin()))
    Result.Inactive[File->path()].insert(
        {Where.offset(Skipped.getBegin()), Where.offset(Skipped.getEnd())});
}

} // namespace

Program extract(const ParsedUnit &Unit) {
  Program Result;
  Locator Where(Unit, Result);
  Extractor Walk(Where, Result);
  for (const Decl *D : Unit.TopLevel)
    Walk.visit(*D);
  for (SourceRange Skipped : Unit.InactiveRanges)
    Walk.addInactive(Skipped);
  findUses(Unit.TopLevel, Where, Result);
  return Result;
}

} // namespace attnquant
