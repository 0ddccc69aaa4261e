#include "Syntax/Index.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringMap.h"

namespace attnquant {

Index::Index(const Program &Code, OpSet Wanted)
    : Code(Code),
      Stock(contains(Wanted, Op::StockAttention) ? findStockUses(Code)
                                                 : StockUses()) {
  for (const auto &Entry : Code.Functions)
    Functions.push_back(&Entry.second);
  llvm::stable_sort(Functions, [](const Function *A, const Function *B) {
    return std::tie(A->File->path(), A->Bytes) <
           std::tie(B->File->path(), B->Bytes);
  });
  for (const Function *F : Functions)
    Methods[classOf(*F)].push_back(F);
  findFamilies();
  findHolders(Wanted);
  findBodies();
}

/// The end of the #if whose arm ends at Offset; Offset if no arm does.
static unsigned pastOtherHeads(const SourceFile &File, unsigned Offset) {
  int Depth = 0;
  for (const Token &T : File.tokens({Offset, unsigned(File.text().size())})) {
    llvm::StringRef Directive =
        T.StartsLine && T.Text == "#" ? File.after(T).Text : "";
    if (Depth == 0 && T.Kind != Token::Comment) {
      if (!Directive.starts_with("el") && Directive != "endif")
        break;
      Depth = 1;
    }
    Depth += Directive.starts_with("if") - (Directive == "endif");
    if (Depth == 0 && Directive == "endif")
      return pastOtherHeads(File, File.after(T).Bytes.End);
  }
  return Offset;
}

void Index::findBodies() {
  llvm::StringMap<std::vector<const Class *>> ByName;
  for (const Function *F : Functions) {
    if (!isWorthRunning(*F))
      continue;
    // The arms of an #if may give one body several heads.
    ClassId Id{F->File->path(), F->Bytes.End};
    auto [At, IsNew] = Bodies.try_emplace(Id);
    Class &C = At->second;
    BodyOf[F] = &C;
    Methods[&C].push_back(F);
    C.Quantizers.insert(F->Quantizers.begin(), F->Quantizers.end());
    if (!IsNew)
      continue;
    C.Id = Id;
    C.QualifiedName = F->QualifiedName;
    C.File = F->File;
    C.Bytes = F->Bytes;
    C.Body = F;
    if (F->OpeningBrace && F->CanHoldStatics)
      C.MembersAt =
          F->nextStatement(pastOtherHeads(*F->File, *F->OpeningBrace + 1));

    Family &Own = Families[&C];
    Own.WithBases = Own.WithDescendants = {&C};
    Own.Whole.insert(&C);
    std::vector<const Class *> &Namesakes = ByName[F->ownerName()];
    // Two definitions of one shared function are in different programs.
    for (const Class *Other : Namesakes)
      if (!F->IsShared || Other->Body->Decl.Id.Usr != F->Decl.Id.Usr) {
        Own.Whole.insert(Other);
        Families[Other].Whole.insert(&C);
      }
    Namesakes.push_back(&C);
  }
}

void Index::findFamilies() {
  for (const Class &C : llvm::make_second_range(Code.Classes))
    Families[&C].WithDescendants = {&C};
  for (const Class &C : llvm::make_second_range(Code.Classes)) {
    for (const ClassId &Id : C.Bases)
      if (const Class *Base = find(Id)) {
        Families[&C].WithBases.push_back(Base);
        Families[Base].WithDescendants.push_back(&C);
      }
    Families[&C].WithBases.push_back(&C);
  }
  for (Family &Each : llvm::make_second_range(Families)) {
    Each.Whole.set_union(Each.WithDescendants);
    Each.Whole.set_union(Each.WithBases);
  }
  for (const auto &Sharers : llvm::make_first_range(Code.Uses.SharedModules))
    for (const ClassId &One : Sharers)
      for (const ClassId &Other : Sharers)
        if (find(One) && find(Other))
          Families[find(One)].Whole.insert(find(Other));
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
      bool IsWanted = ((N.Kind == Node::Library || N.Kind == Node::Unknown) &&
                       lookupOp(N.Name).mayBe(Wanted)) ||
                      Stock.Calls.contains(&N);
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
  return F.Class ? find(*F.Class) : nullptr;
}

const Class *Index::find(const ClassId &Id) const {
  auto Found = Code.Classes.find(Id);
  return Found == Code.Classes.end() ? nullptr : &Found->second;
}

void Index::forEachToken(
    const Class &C,
    llvm::function_ref<void(const SourceFile &, const Token &)> Visit) const {
  std::set<std::pair<std::string, Range>> Pieces = {{C.File->path(), C.Bytes}};
  for (const Function *F : methods(C))
    if (F->File->path() != C.File->path() || !C.Bytes.contains(F->Bytes.Begin))
      Pieces.emplace(F->File->path(), F->Bytes);

  for (const auto &[Path, Piece] : Pieces) {
    const SourceFile &File = *Code.Files.at(Path);
    unsigned Done = Piece.Begin;
    auto VisitUpTo = [&](unsigned End) {
      for (const Token &T : File.tokens({Done, std::max(Done, End)}))
        Visit(File, T);
    };
    for (const Class &Nested : llvm::make_second_range(
             llvm::make_range(Code.Classes.lower_bound({Path, Piece.Begin}),
                              Code.Classes.lower_bound({Path, Piece.End}))))
      if (&Nested != &C) {
        VisitUpTo(Nested.Bytes.Begin);
        Done = std::max(Done, Nested.Bytes.End);
      }
    VisitUpTo(Piece.End);
  }
}

} // namespace attnquant
