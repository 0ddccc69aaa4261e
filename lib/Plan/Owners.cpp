#include "Plan/Owners.h"

#include "Annotate/Annotator.h"
#include "Edit/Include.h"

using llvm::ArrayRef;
using llvm::StringRef;

namespace attnquant {

/// The class around S, also across a missing brace; else S, which a macro may
/// have opened.
static const Scope &classAround(const Scope &S) {
  const Scope *Outer = &S;
  while (Outer && Outer->Kind != Scope::Class)
    Outer = Outer->Outer;
  return *(Outer ? Outer : &S);
}

/// What holds the quantizer whose marker or type T is.
static const Scope &holderOf(const Outline &In, const Token &T) {
  return isStatic(In.File, T) ? In.scopeOf(T) : classAround(In.scopeOf(T));
}

std::string Owner::name() const {
  if (!IsFunction || Class->Outer->Kind == Scope::Class)
    return Class->Path;
  return (Class->Path.empty() ? "" : Class->Path + "::") +
         (Class->Qualifier.empty() ? Class->Name : Class->Qualifier);
}

Owners::Owners(Scopes &Code) : Code(Code) {
  for (const Outline &Each : Code.Outlines)
    addOwners(Each);
  for (const Outline &Each : Code.Outlines)
    addDeclarations(Each);
}

/// Whether nothing but attnquant's line can have brought in the runtime.
bool Owners::isOnlyProvider(const SourceFile &File) const {
  auto Includes = [](const SourceFile &In) {
    return In.text().count("attnquant/") - In.text().count(PackableHeader);
  };
  return Includes(File) == 1 &&
         llvm::none_of(Code.companions(File), [&](const SourceFile *Other) {
           return Other != &File && Includes(*Other) != 0;
         });
}

void Owners::addOwners(const Outline &In) {
  const SourceFile &File = In.File;
  llvm::MapVector<const Scope *, std::vector<const Token *>> Tokens;
  const Token *FirstMarker = nullptr;
  bool KeepsInclude = false;
  for (const Token &T : File.tokens()) {
    std::optional<MarkerComment> Comment = readMarker(File, T);
    if (Comment || isQuantizerType(T))
      Tokens[&holderOf(In, T)].push_back(&T);
    KeepsInclude |= Comment && Comment->KeepsInclude;
    if (Comment && !FirstMarker)
      FirstMarker = &T;
  }
  if (!FirstMarker)
    return;

  // The line is not added where a quantizer is named before the class's end.
  unsigned Offset = FirstMarker->Bytes.Begin;
  IncludeSurvey Runtime = Includes(File).seenFrom(Offset);
  bool HasOwnLine = Runtime.hasOwnBefore(Offset) && !KeepsInclude;
  bool IsOnlyProvider = HasOwnLine && isOnlyProvider(File);
  for (const auto &[Class, Own] : Tokens) {
    bool WouldHaveProvided =
        llvm::is_contained(Own, FirstMarker) && Runtime.ProvidedAt < Offset;
    Additions Added = findAdditions(
        File, Own, IsOnlyProvider || (HasOwnLine && WouldHaveProvided));
    if (Added.Markers.empty())
      continue;
    const Owner &New =
        All.emplace_back(Owner{Class, &File, std::move(Added),
                               Class->Outer && isStatic(File, *Own.front())});
    ByClass[Class] = &New;
    for (const DeclaredMember &M : New.Added.Members) {
      AddedNames.insert(M.Is.Name);
      Declared[M.Is.Name][Class] = &New;
    }
  }
}

bool Owners::isMention(const SourceFile &File, const Token &T) const {
  if (T.Kind != Token::Identifier || Declarators.contains(&T) ||
      File.before(T).Text == "define")
    return false;
  // A layer's quantizers cannot be told by name from, say, named_quantizers().
  return AddedNames.contains(T.Text) ||
         (T.Text.ends_with("_quantizer") &&
          isGeneratedName(splitPrefix(T.Text).second));
}

/// Whether a type comes before Name, as in `int name` or `Quantizer &name`.
static bool isDeclarator(const SourceFile &File, const Token &Name) {
  auto IsType = [&](const Token &T) {
    return T.Kind == Token::Identifier && File.before(T).Text != "define" &&
           !llvm::is_contained(
               {"return", "co_return", "co_yield", "else", "do"}, T.Text);
  };
  const Token &Before = File.before(Name);
  if (isQuantizerType(Before))
    return true;
  // A call may follow a product, or a line with a macro or a directive.
  if (llvm::is_contained({"(", "."}, File.after(Name).Text))
    return File.after(Name).Text == "(" && !Name.StartsLine && IsType(Before);
  return IsType(llvm::is_contained({"&", "*", ">"}, Before.Text)
                    ? File.before(Before)
                    : Before);
}

void Owners::addDeclarations(const Outline &In) {
  for (const Token &T : In.File.tokens())
    if (isQuantizerType(T) && isStatic(In.File, T)) {
      const Token *Name = declaredName(In.File, T);
      Declarators.insert(Name);
      Declared[Name->Text].insert({&In.scopeOf(T), nullptr});
    } else if (isMention(In.File, T) && isDeclarator(In.File, T)) {
      Declarators.insert(&T);
      // A function's name is not part of its body.
      const Scope &Around = In.scopeOf(T);
      const Scope &Here = Around.Kind == Scope::Block && Around.Name == T.Text
                              ? *Around.Outer
                              : Around;
      auto &Holders = Declared[T.Text];
      // An added member is known already, by its class.
      if (!isQuantizerType(In.File.before(T)) ||
          !Holders.lookup(&classAround(Here)))
        Holders.insert({&Here, nullptr});
    }
}

Meaning Owners::findIn(ArrayRef<const Scope *> Classes, StringRef Name) const {
  auto Holders = Declared.find(Name);
  if (Holders == Declared.end())
    return {};
  Meaning Found;
  const Scope *First = nullptr;
  for (const Scope *Class : Classes) {
    auto At = Holders->second.find(Class);
    // The first hides the rest, but for its twins in other #if arms.
    if (At == Holders->second.end() || (First && First->Path != Class->Path))
      continue;
    First = Class;
    if (At->second)
      Found.Candidates.push_back(At->second);
    Found.MayBeUsers |= !At->second;
  }
  return Found;
}

static bool isKnown(const Meaning &Found) {
  return Found.MayBeUsers || !Found.Candidates.empty();
}

/// Takes the object's class from the last place that declares its name.
Meaning Owners::findInObject(const Outline &In, const Token &Object,
                             StringRef Name) {
  const SourceFile &File = In.File;
  const Token *Type = &Object;
  bool IsVariable =
      Object.Kind == Token::Identifier && File.after(Object).Text != "::";
  for (const Token *T = &Object; IsVariable && !T->Text.empty();
       T = &File.before(*T)) {
    if (T->Text != Object.Text)
      continue;
    const Token *Before = &File.before(*T);
    while (llvm::is_contained({"&", "*", ">", "const"}, Before->Text))
      Before = &File.before(*Before);
    if (Before->Kind == Token::Identifier && Before->Text != "return") {
      Type = Before;
      break;
    }
  }
  // A TORCH_MODULE holds the class that ends in Impl.
  for (const std::string &Path : {Type->Text.str(), Type->Text.str() + "Impl"})
    for (const Scope *Class : Code.classesNamed(Path, In.scopeOf(Object)))
      if (Meaning Found = findIn(Code.withBases(*Class), Name); isKnown(Found))
        return Found;
  return {};
}

/// IsOwn says that the name stands alone, as it does in a member's class.
Meaning Owners::findAnywhere(const SourceFile &File, const Token &Name,
                             bool IsOwn) const {
  auto Holders = Declared.find(Name.Text);
  if (Holders == Declared.end())
    return {};
  Meaning Found;
  for (const auto &[In, Holder] : Holders->second) {
    if (!Code.areTogether(Code.fileOf(*In), File) ||
        ((!Holder || Holder->IsFunction) && In->Kind == Scope::Block))
      continue;
    // A global of the user's needs no class around its uses.
    if (IsOwn && !Holder && In->Kind == Scope::Namespace)
      return {{}, true};
    if (Holder)
      Found.Candidates.push_back(Holder);
    Found.MayBeUsers |= !Holder;
  }
  return Found;
}

bool isQualified(const SourceFile &File, const Token &Name) {
  const Token &Before = File.before(Name);
  return llvm::is_contained({".", "->", "::"}, Before.Text) &&
         File.before(Before).Text != "this";
}

Meaning Owners::lookUp(const Outline &In, const Token &Name) {
  const Token &Object = In.File.before(In.File.before(Name));
  bool IsOwn = !isQualified(In.File, Name);
  if (!IsOwn && !Object.Text.empty())
    if (Meaning Found = findInObject(In, Object, Name.Text); isKnown(Found))
      return Found;
  for (const Scope *S = &In.scopeOf(Name); S && IsOwn; S = S->Outer) {
    if (Meaning Found = findIn(S, Name.Text); isKnown(Found))
      return Found;
    if (Meaning Found = findIn(Code.withBases(*S), Name.Text); isKnown(Found))
      return Found;
  }
  return findAnywhere(In.File, Name, IsOwn);
}

const Owner *Owners::around(const Scope &S) {
  for (const Scope *Class : Code.withBases(S))
    if (const Owner *Found = ByClass.lookup(Class))
      return Found;
  return S.Kind == Scope::Block ? around(*S.Outer) : nullptr;
}

} // namespace attnquant
