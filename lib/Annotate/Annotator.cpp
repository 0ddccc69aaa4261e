#include "Annotate/Annotator.h"

#include "llvm/ADT/SetVector.h"

namespace attnquant {

static std::map<llvm::StringRef, Annotator> &registry() {
  static std::map<llvm::StringRef, Annotator> All;
  return All;
}

Registration::Registration(Annotator New) {
  registry().try_emplace(New.Name, New);
}

const std::map<llvm::StringRef, Annotator> &allAnnotators() {
  return registry();
}

static void choose(const Annotator &A,
                   llvm::SetVector<const Annotator *> &Chosen) {
  if (!A.Needs.empty())
    choose(registry().at(A.Needs), Chosen);
  Chosen.insert(&A);
}

std::vector<const Annotator *>
chooseAnnotators(llvm::ArrayRef<std::string> Names) {
  llvm::SetVector<const Annotator *> Chosen;
  for (const auto &[Name, A] : registry())
    if (llvm::is_contained(Names, Name))
      choose(A, Chosen);
  return {Chosen.begin(), Chosen.end()};
}

OpSet wantedOps(llvm::ArrayRef<std::string> Names) {
  OpSet Wanted = 0;
  for (const Annotator *A : chooseAnnotators(Names))
    Wanted |= A->Concerns;
  return Wanted;
}

bool isGeneratedName(llvm::StringRef Name) {
  for (const Annotator &A : llvm::make_second_range(registry()))
    for (llvm::StringRef Ending : A.Members)
      if (Ending.starts_with("_") ? Name.ends_with(Ending) : Name == Ending)
        return true;
  return false;
}

bool Subject::owns(const Frame *In) const {
  while (!In->Object && !Root->Body)
    In = In->Caller;
  return In->Object && All.ownerOf(*In->Code) == Root;
}

bool Subject::owns(const Flow &Way) const {
  const Frame *In = Way.Score ? commonFrame(Way) : Way.Context->In;
  while (!In->Object && Claimed.contains(*In->Code, *Way.Context))
    In = In->Caller;
  return owns(In);
}

llvm::DenseMap<const Value *, const Value *> quantizersByInput(const Graph &G) {
  llvm::DenseMap<const Value *, const Value *> Found;
  for (const Value &V : G.Values)
    if (V.Kind == Op::Quantize)
      Found.try_emplace(V.input(0), &V);
  return Found;
}

} // namespace attnquant
