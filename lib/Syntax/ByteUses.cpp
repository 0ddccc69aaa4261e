#include "Syntax/ByteUses.h"

#include "Syntax/Resolve.h"

#include "clang/AST/ASTContext.h"
#include "clang/AST/DeclFriend.h"
#include "clang/AST/DeclTemplate.h"

#include <array>

using namespace clang;

namespace attnquant {

constexpr StringRef UsesBytes = "its bytes are used here";
constexpr StringRef AsksTrait = "a type trait that would change is asked here";

/// How the names of the traits begin that a quantizer among the members
/// changes.
constexpr std::array<StringRef, 8> ChangingTraits = {
    "is_trivial",
    "is_pod",
    "is_standard_layout",
    "is_empty",
    "is_literal_type",
    "is_nothrow_default_constructible",
    "is_nothrow_constructible",
    "has_unique_object_representations"};

static bool changesWithMembers(StringRef Trait) {
  return llvm::any_of(ChangingTraits, [&](StringRef Start) {
    return Trait.starts_with(Start);
  });
}

static const CXXRecordDecl *elementClass(QualType Type) {
  const CXXRecordDecl *Class =
      Type.isNull() ? nullptr
                    : Type->getBaseElementTypeUnsafe()->getAsCXXRecordDecl();
  return Class ? Class->getDefinition() : nullptr;
}

/// The types of its bases and members.
static llvm::SmallVector<QualType> partsOf(const CXXRecordDecl &D) {
  llvm::SmallVector<QualType> Parts;
  for (const CXXBaseSpecifier &Base : D.bases())
    Parts.push_back(Base.getType());
  for (const FieldDecl *Field : D.fields())
    Parts.push_back(Field->getType());
  return Parts;
}

bool isPlain(const CXXRecordDecl &D) {
  // A library's class with a destructor owns what its pointers point to.
  if (D.isDynamicClass() || ((isInLibTorch(D) || rootNamespace(D) == "std") &&
                             !D.isTriviallyCopyable()))
    return false;
  return llvm::all_of(partsOf(D), [](QualType Type) {
    const CXXRecordDecl *Part = elementClass(Type);
    return !Part || isPlain(*Part);
  });
}

void ByteUses::note(QualType Type, const Place &At, StringRef What) {
  const CXXRecordDecl *Class = elementClass(Type);
  if (!Class || !Seen.insert(Class).second || !isPlain(*Class))
    return;
  if (std::optional<ClassId> Id = Where.classId(*Class))
    Result.Uses.PlainData.try_emplace(*Id, Note{At, What.str()});
  for (QualType Part : partsOf(*Class))
    note(Part, At, What);
}

void ByteUses::note(ArrayRef<TemplateArgument> Arguments, const Place &At,
                    StringRef What) {
  for (const TemplateArgument &Argument : Arguments)
    if (Argument.getKind() == TemplateArgument::Type)
      note(Argument.getAsType().getNonReferenceType(), At, What);
}

/// What a `void *` was made from, through casts and variables.
static const Expr &origin(const Expr &Pointer) {
  constexpr unsigned MaxSteps = 16;
  const Expr *E = &Pointer;
  for (unsigned Step = 0; Step < MaxSteps && E->getType()->isVoidPointerType();
       ++Step) {
    E = E->IgnoreParens();
    const auto *Name = dyn_cast<DeclRefExpr>(E);
    const auto *Variable = Name ? dyn_cast<VarDecl>(Name->getDecl()) : nullptr;
    if (const auto *Cast = dyn_cast<CastExpr>(E))
      E = Cast->getSubExpr();
    else if (Variable && Variable->hasInit() && !isa<ParmVarDecl>(Variable))
      E = Variable->getInit();
    else
      break;
  }
  return *E;
}

static const Type *pointee(const Expr &Pointer) {
  QualType Type = Pointer.getType()->getPointeeType();
  return Type.isNull() ? nullptr : Type.getCanonicalType().getTypePtr();
}

void ByteUses::visitCast(const CastExpr &E) {
  auto Use = [&](QualType Type) {
    note(Type, Where.place(E.getExprLoc()), UsesBytes);
  };
  if (E.getCastKind() == CK_LValueBitCast) {
    Use(E.getType());
    Use(E.getSubExpr()->getType());
  }
  if (E.getCastKind() != CK_BitCast && E.getCastKind() != CK_IntegralToPointer)
    return;
  const Expr &Source = origin(*E.getSubExpr());
  const Type *From = pointee(Source), *To = pointee(E);
  if (!To || From == To)
    return;
  if (To->isVoidType()) {
    ToVoid.insert(From);
  } else if (From && From->isVoidType() && !isa<CallExpr>(Source)) {
    FromVoid.insert({To, E.getExprLoc()});
  } else {
    Use({From, 0});
    Use({To, 0});
  }
}

void ByteUses::visitCall(const CallExpr &E) {
  // An address with a length, as memset, memcpy and fread take.
  auto IsNumber = [](const Expr *Argument) {
    return !Argument->getType().isNull() &&
           Argument->getType()->isIntegerType();
  };
  for (const Expr *Argument : E.arguments())
    if (!Argument->getType().isNull() &&
        Argument->getType()->isVoidPointerType() &&
        llvm::any_of(E.arguments(), IsNumber))
      note({pointee(origin(*Argument)), 0}, Where.place(E.getBeginLoc()),
           UsesBytes);

  // The casts inside these are not seen.
  const FunctionDecl *Callee = E.getDirectCallee();
  if (Callee && Callee->getIdentifier() &&
      Callee->getTemplateSpecializationArgs() && Callee->isInStdNamespace() &&
      llvm::is_contained({"as_bytes", "as_writable_bytes", "bit_cast",
                          "reinterpret_pointer_cast", "start_lifetime_as",
                          "start_lifetime_as_array"},
                         Callee->getName()))
    note(Callee->getTemplateSpecializationArgs()->asArray(),
         Where.place(E.getBeginLoc()), UsesBytes);
}

/// Where braces are left out, new members would take the values that follow.
void ByteUses::visitList(const InitListExpr &List, SourceLocation End) {
  for (const Expr *Value : List.inits()) {
    const auto *Inner = dyn_cast_or_null<InitListExpr>(Value);
    if (!Inner || Inner->getSyntacticForm() || Inner->getEndLoc().isInvalid())
      continue;
    visitList(*Inner, End);
    const CXXRecordDecl *Class = Inner->getType()->getAsCXXRecordDecl();
    std::optional<ClassId> Id = Class ? Where.classId(*Class) : std::nullopt;
    if (Id && Where.offset(Inner->getEndLoc()) < Where.offset(End))
      Result.Uses.PlainData.try_emplace(
          *Id, Note{Where.place(Inner->getBeginLoc()),
                    "it is initialized without braces of its own here"});
  }
}

void ByteUses::visit(const Stmt &S) {
  if (const auto *Cast = dyn_cast<CastExpr>(&S)) {
    visitCast(*Cast);
  } else if (const auto *Call = dyn_cast<CallExpr>(&S)) {
    visitCall(*Call);
  } else if (const auto *List = dyn_cast<InitListExpr>(&S)) {
    if (const InitListExpr *Written = List->getSyntacticForm();
        Written && Written->getNumInits() > 0)
      visitList(*List, Written->inits().back()->getEndLoc());
  } else if (const auto *New = dyn_cast<CXXNewExpr>(&S)) {
    if (New->getNumPlacementArgs() > 0 &&
        New->getPlacementArg(0)->getType()->isVoidPointerType() &&
        pointee(origin(*New->getPlacementArg(0))) != pointee(*New))
      note(New->getAllocatedType(), Where.place(S.getBeginLoc()),
           "it is made in a buffer here");
  } else if (const auto *Binary = dyn_cast<BinaryOperator>(&S)) {
    const Expr *Whole = Binary->getLHS()->IgnoreParenCasts();
    const Expr *Part = Binary->getRHS()->IgnoreParenCasts();
    if (Binary->getOpcode() == BO_Div && isa<UnaryExprOrTypeTraitExpr>(Whole) &&
        isa<UnaryExprOrTypeTraitExpr>(Part))
      Counts = {Whole, Part};
  } else if (const auto *Size = dyn_cast<UnaryExprOrTypeTraitExpr>(&S)) {
    if (Size->getKind() == UETT_SizeOf && !Counts.contains(Size))
      note(Size->getTypeOfArgument().getNonReferenceType(),
           Where.place(S.getBeginLoc()), "its size is used here");
  } else if (const auto *Trait = dyn_cast<TypeTraitExpr>(&S)) {
    if (changesWithMembers(
            StringRef(getTraitSpelling(Trait->getTrait())).ltrim('_')))
      note(Trait->getArg(0)->getType().getNonReferenceType(),
           Where.place(S.getBeginLoc()), AsksTrait);
  }
}

/// Quantizers cannot be compared, so they would delete it without an error.
static bool isDefaultedComparison(const Decl *Member) {
  if (const auto *Friend = dyn_cast<FriendDecl>(Member))
    Member = Friend->getFriendDecl();
  const FunctionDecl *F =
      Member && !Member->isImplicit() ? Member->getAsFunction() : nullptr;
  return F && F->isDefaulted() &&
         llvm::is_contained({OO_EqualEqual, OO_Spaceship},
                            F->getOverloadedOperator());
}

void ByteUses::visit(const CXXRecordDecl &D) {
  if (std::optional<ClassId> Id = Where.classId(D))
    for (const Decl *Member :
         llvm::make_filter_range(D.decls(), isDefaultedComparison))
      Result.Uses.PlainData.try_emplace(
          *Id, Note{Where.place(Member->getLocation()),
                    "it is compared member by member here"});
  if (D.isUnion())
    for (const FieldDecl *Field : D.fields())
      note(Field->getType(), Where.place(Field->getLocation()),
           "it is part of a union here");
}

/// A trait may be asked in any type or constraint, so the question is put to
/// the trait: for which classes has it been instantiated?
void ByteUses::visitTrait(StringRef Name, const Place &Spelled) {
  ASTContext &Context = Where.context();
  auto Visit = [&](const auto *Template) {
    if (!Template)
      return;
    for (const auto *Instance : Template->specializations()) {
      SourceLocation Asked = Instance->getPointOfInstantiation();
      note(Instance->getTemplateArgs().asArray().take_front(),
           Where.file(Asked) ? Where.place(Asked) : Spelled, AsksTrait);
    }
  };
  for (const NamedDecl *Std :
       Context.getTranslationUnitDecl()->lookup(&Context.Idents.get("std")))
    if (const auto *Namespace = dyn_cast<NamespaceDecl>(Std))
      for (const NamedDecl *Trait :
           Namespace->lookup(&Context.Idents.get(Name))) {
        Visit(dyn_cast<ClassTemplateDecl>(Trait));
        Visit(dyn_cast<VarTemplateDecl>(Trait));
      }
}

void ByteUses::finish() {
  for (const auto &[Type, At] : FromVoid)
    if (!ToVoid.contains(Type))
      note({Type, 0}, Where.place(At), UsesBytes);

  llvm::MapVector<StringRef, Place> Traits;
  for (const FileRef &File : llvm::make_second_range(Result.Files)) {
    if (llvm::none_of(ChangingTraits, [&](StringRef Trait) {
          return File->text().contains(Trait);
        }))
      continue;
    // An assertion chooses nothing: it holds, or the edit does not compile.
    bool IsAsserted = false;
    for (const Token &T : File->tokens()) {
      IsAsserted = T.Text == "static_assert" || (IsAsserted && T.Text != ";");
      if (!IsAsserted && changesWithMembers(T.Text))
        Traits.insert({T.Text, File->place(T.Bytes.Begin)});
    }
  }
  for (const auto &[Name, Spelled] : Traits)
    visitTrait(Name, Spelled);
}

} // namespace attnquant
