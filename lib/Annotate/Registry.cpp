#include "Annotate/Registry.h"

namespace attnquant {

llvm::ArrayRef<Annotator> allAnnotators() {
  constexpr OpSet Products = opSet({Op::Product, Op::Attention});
  static const Annotator Registry[] = {
      {"attention", "", Products, annotateAttention},
      {"attention-io", "attention", Products, annotateAttentionIo},
      {"linear", "", opSet({Op::Linear}), annotateLinear},
      {"conv", "", opSet({Op::Convolution}), annotateConvolution},
  };
  return Registry;
}

std::vector<const Annotator *>
chooseAnnotators(llvm::ArrayRef<std::string> Names) {
  std::set<llvm::StringRef> Wanted(Names.begin(), Names.end());
  std::vector<const Annotator *> Chosen;
  for (const Annotator &A : llvm::reverse(allAnnotators()))
    if (Wanted.contains(A.Name)) {
      Wanted.insert(A.Needs);
      Chosen.insert(Chosen.begin(), &A);
    }
  return Chosen;
}

OpSet wantedOps(llvm::ArrayRef<std::string> Names) {
  OpSet Wanted = 0;
  for (const Annotator *A : chooseAnnotators(Names))
    Wanted |= A->Concerns;
  return Wanted;
}

} // namespace attnquant
