#include "Graph/Graph.h"

namespace attnquant {

bool areExclusive(const Guard *A, const Guard *B) {
  llvm::SmallDenseMap<const Value *, unsigned> Taken;
  for (; A; A = A->Outer)
    Taken[A->Condition] = A->Arm;
  for (; B; B = B->Outer)
    if (auto At = Taken.find(B->Condition);
        At != Taken.end() && At->second != B->Arm)
      return true;
  return false;
}

bool areExclusive(llvm::ArrayRef<const Guard *> A,
                  llvm::ArrayRef<const Guard *> B) {
  auto Covers = [](auto From, auto To) {
    return llvm::all_of(From, [&](const Guard *One) {
      return llvm::any_of(
          To, [&](const Guard *Other) { return areExclusive(One, Other); });
    });
  };
  return Covers(A, B) && Covers(B, A);
}

llvm::ArrayRef<const Value *> Value::sources() const {
  if (isMove(Kind))
    return llvm::ArrayRef(Inputs).take_front();
  if (takesValues(Kind) || has(Kind, trait::Container))
    return Inputs;
  return {};
}

} // namespace attnquant
