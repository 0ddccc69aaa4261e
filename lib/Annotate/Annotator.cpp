#include "Annotate/Annotator.h"

namespace attnquant {

bool Subject::owns(const Frame *In) const {
  while (In->Caller && (Root ? !In->Code->Class : In->Closure != nullptr))
    In = In->Caller;
  return Root ? All.classOf(*In->Code) == Root : !In->Caller;
}

bool Subject::owns(const Flow &Way) const {
  return owns(Way.Score ? commonFrame(Way) : Way.Context->In);
}

std::optional<Wrap> wrapExpression(const Frame &In, const Node &Written,
                                   const Guard *When) {
  std::optional<std::vector<unsigned>> Captures = missingCaptures(&In);
  if (!In.Code->Class || !Captures || Written.Bytes.empty() ||
      Written.InMacro || Written.Mutable)
    return std::nullopt;
  Wrap W{&In, &Written, Written.Bytes};
  W.When = When;
  W.Captures = *Captures;
  return W;
}

llvm::DenseMap<const Value *, const Value *> quantizersByInput(const Graph &G) {
  llvm::DenseMap<const Value *, const Value *> Found;
  for (const Value &V : G.Values)
    if (V.Kind == Op::Quantize)
      Found.try_emplace(V.input(0), &V);
  return Found;
}

} // namespace attnquant
