#include "Syntax/Scopes.h"

#include "llvm/ADT/STLExtras.h"

using llvm::ArrayRef;
using llvm::StringRef;

namespace attnquant {

Scopes::Scopes(ArrayRef<UnitFiles> Units) {
  for (const UnitFiles &Unit : Units)
    for (const FileRef &File : Unit) {
      if (!UnitsOf.contains(File.get()))
        Files[&Outlines.emplace_back(*File).Scopes.front()] = File.get();
      UnitsOf[File.get()].insert(&Unit);
    }
  for (const Outline &Each : Outlines)
    for (const Scope &S : Each.Scopes)
      if (S.Kind == Scope::Class || S.Kind == Scope::Alias) {
        ByPath[S.Path].push_back(&S);
        ByName[S.Name].push_back(&S);
      }
}

const SourceFile &Scopes::fileOf(const Scope &S) const {
  return S.Outer ? fileOf(*S.Outer) : *Files.at(&S);
}

llvm::SetVector<const SourceFile *>
Scopes::companions(const SourceFile &File) const {
  llvm::SetVector<const SourceFile *> All;
  for (const UnitFiles *Unit : UnitsOf.at(&File))
    for (const FileRef &Each : *Unit)
      All.insert(Each.get());
  return All;
}

bool Scopes::areTogether(const SourceFile &One, const SourceFile &Other) const {
  const auto *Few = &UnitsOf.at(&One), *Many = &UnitsOf.at(&Other);
  if (Few->size() > Many->size())
    std::swap(Few, Many);
  return llvm::any_of(
      *Few, [&](const UnitFiles *Unit) { return Many->contains(Unit); });
}

std::vector<const Scope *>
Scopes::nearest(const llvm::StringMap<std::vector<const Scope *>> &Index,
                StringRef Key, const SourceFile &From) const {
  auto Candidates = Index.find(Key);
  if (Candidates == Index.end())
    return {};
  std::vector<const Scope *> Here, Near;
  for (const Scope *S : Candidates->second)
    if (const SourceFile &File = fileOf(*S); areTogether(File, From))
      (&File == &From ? Here : Near).push_back(S);
  return Here.empty() ? Near : Here;
}

std::vector<const Scope *> Scopes::classesNamed(StringRef Path,
                                                const Scope &From) const {
  const SourceFile &File = fileOf(From);
  for (StringRef Outer = From.Path;;
       Outer = Outer.drop_back(lastName(Outer).size()).rtrim(':')) {
    std::vector<const Scope *> Found = nearest(
        ByPath, (Outer + (Outer.empty() ? "" : "::") + Path).str(), File);
    if (!Found.empty())
      return Found;
    if (Outer.empty())
      break;
  }
  // Through `using namespace`, or a namespace that a macro opens. LibTorch's
  // classes are not the users', whatever they are called.
  if (Path.starts_with("torch::"))
    return {};
  return nearest(ByName, lastName(Path), File);
}

ArrayRef<const Scope *> Scopes::withBases(const Scope &S) {
  auto [At, IsNew] = Lineages.try_emplace(&S);
  if (!IsNew)
    return At->second;
  llvm::SetVector<const Scope *> All;
  if (S.Kind == Scope::Class || S.Kind == Scope::Alias)
    All.insert(&S);
  else if (!S.Qualifier.empty())
    All.set_union(classesNamed(S.Qualifier, S));
  for (size_t Next = 0; Next < All.size(); ++Next)
    for (const Scope *Derived = All[Next];
         const std::string &Base : Derived->Bases)
      All.set_union(classesNamed(Base, *Derived->Outer));
  At->second.assign(All.begin(), All.end());
  return At->second;
}

} // namespace attnquant
