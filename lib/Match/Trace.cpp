#include "Match/Trace.h"

#include "Match/Upstream.h"

namespace attnquant {

llvm::SmallVector<const Value *> tensorSources(const Value &V) {
  llvm::SmallVector<const Value *> Tensors;
  llvm::copy_if(V.sources(), std::back_inserter(Tensors),
                [](const Value *Source) { return isTensor(Source->Kind); });
  return Tensors;
}

std::set<Axes> alongTokens(const Value &Cat, std::set<Axes> Possible) {
  const Value *Axis = Cat.Inputs.back();
  std::erase_if(Possible, [&](const Axes &Labels) {
    std::optional<unsigned> At =
        isTensor(Axis->Kind) ? 0 : axisOf(Axis, Labels.size());
    return At ? Labels[*At] != 't' : Axis->Kind == Op::Integer;
  });
  return Possible;
}

/// The axes of one source of V.
static std::set<Axes> sourceAxes(const Value &V, size_t Index,
                                 const std::set<Axes> &Possible) {
  if (isMove(V.Kind) || V.Kind == Op::Stack)
    return axesBefore(V, Possible);
  if (V.Kind == Op::Concat) {
    std::set<Axes> Joined = alongTokens(V, Possible);
    return Joined.empty() ? Possible : Joined;
  }
  if (V.Kind != Op::Write || Index == 0 || !V.View)
    return Possible;
  std::set<Axes> Viewed;
  for (const Axes &Labels : Possible)
    if (std::optional<Axes> After = axesAfter(*V.View, Labels)) {
      std::replace(After->begin(), After->end(), UnitAxis, BatchAxis);
      Viewed.insert(*After);
    }
  return Viewed;
}

AxesByValue traceAxes(const Use &Operand, bool PassesScales) {
  AxesByValue Upstream;
  std::vector<Axes> Start = expandPattern(Operand.Layout, Operand.value().Rank);
  Upstream[&Operand.value()].insert(Start.begin(), Start.end());
  // Sources come later in the map, so the loop reaches them.
  for (const auto &[V, Possible] : Upstream) {
    if (Upstream.size() >= MaxTraced)
      break;
    if (isMove(V->Kind) || isGather(V->Kind))
      for (auto [Index, Source] : llvm::enumerate(tensorSources(*V)))
        Upstream[Source].merge(sourceAxes(*V, Index, Possible));
    else if (const Value *Scaled = movedInput(*V); Scaled && PassesScales)
      Upstream[Scaled].insert(Possible.begin(), Possible.end());
  }
  return Upstream;
}

} // namespace attnquant
