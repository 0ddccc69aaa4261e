#include "Syntax/Index.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

namespace attnquant {

Index::Index(const Program &Code, OpSet Wanted) : Code(Code) {
  for (const auto &Entry : Code.Functions)
    Functions.push_back(&Entry.second);
  llvm::stable_sort(Functions, [](const Function *A, const Function *B) {
    return std::tie(A->File->path(), A->Bytes) <
           std::tie(B->File->path(), B->Bytes);
  });
  for (const Function *F : Functions)
    Methods[classOf(*F)].push_back(F);
  findHolders(Wanted);
}

void Index::findHolders(OpSet Wanted) {
  struct Caller {
    const Function *From;
    bool IsToSubmodule;
  };
  llvm::DenseMap<const Function *, std::vector<Caller>> Callers;
  std::vector<const Function *> Pending;
  for (const Function *F : Functions) {
    F->forEachNode([&](const Node &N) {
      std::vector<const Function *> Callees;
      if (N.Callee)
        Callees = Code.callees(N, *F);
      for (const Function *Callee : Callees)
        Callers[Callee].push_back({F, Callee->Decl.IsModuleMethod &&
                                          N.Children[0].Kind != Node::This});
      bool IsWanted = (N.Kind == Node::Library || N.Kind == Node::Unknown) &&
                      lookupOp(N.Name).mayBe(Wanted);
      bool IsUnseen = N.Kind == Node::External || (N.Callee && Callees.empty());
      if ((IsWanted || (IsUnseen && isNamedLikeAttention(N.Name))) &&
          Holders.insert(F).second)
        Pending.push_back(F);
    });
  }
  while (!Pending.empty()) {
    const Function *Holder = Pending.back();
    Pending.pop_back();
    for (Caller C : Callers.lookup(Holder))
      if (C.IsToSubmodule)
        HolderCallers.insert(C.From);
      else if (Holders.insert(C.From).second)
        Pending.push_back(C.From);
  }
}

bool Index::isWorthRunning(const Function &F) const {
  return Holders.contains(&F) || HolderCallers.contains(&F);
}

llvm::ArrayRef<const Function *> Index::methods(const Class &C) const {
  auto Found = Methods.find(&C);
  if (Found == Methods.end())
    return {};
  return Found->second;
}

const Class *Index::classOf(const Function &F) const {
  auto Found = F.Class ? Code.Classes.find(*F.Class) : Code.Classes.end();
  return Found == Code.Classes.end() ? nullptr : &Found->second;
}

std::vector<const Class *> Index::bases(const Class &C) const {
  std::vector<const Class *> All;
  for (const ClassId &Id : C.Bases)
    if (auto Found = Code.Classes.find(Id); Found != Code.Classes.end())
      All.push_back(&Found->second);
  return All;
}

std::vector<const Class *> Index::withBases(const Class &C) const {
  std::vector<const Class *> All = bases(C);
  All.push_back(&C);
  return All;
}

std::vector<const Class *> Index::withDescendants(const Class &C) const {
  std::vector<const Class *> All = {&C};
  for (const auto &Entry : Code.Classes)
    if (llvm::is_contained(bases(Entry.second), &C))
      All.push_back(&Entry.second);
  return All;
}

bool Index::isPlainData(const Class &C) const {
  return llvm::any_of(Code.PlainData, [&](const ClassId &Id) {
    auto Found = Code.Classes.find(Id);
    return Found != Code.Classes.end() && &Found->second == &C;
  });
}

void Index::forEachToken(
    const Class &C,
    llvm::function_ref<void(const SourceFile &, const Token &)> Visit) const {
  std::set<std::pair<std::string, Range>> Pieces = {{C.File->path(), C.Bytes}};
  for (const Function *F : methods(C))
    if (F->File->path() != C.File->path() || !C.Bytes.contains(F->Bytes.Begin))
      Pieces.emplace(F->File->path(), F->Bytes);

  for (const auto &[Path, Piece] : Pieces) {
    std::vector<Range> Nested;
    for (auto At = Code.Classes.lower_bound({Path, Piece.Begin});
         At != Code.Classes.lower_bound({Path, Piece.End}); ++At)
      if (&At->second != &C)
        Nested.push_back(At->second.Bytes);
    const SourceFile &File = *Code.Files.at(Path);
    for (const Token &T : File.tokens(Piece))
      if (llvm::none_of(Nested,
                        [&](Range R) { return R.contains(T.Bytes.Begin); }))
        Visit(File, T);
  }
}

} // namespace attnquant
