#include "Place/Helper.h"

#include "Match/Upstream.h"

#include "llvm/ADT/SetVector.h"

namespace attnquant {

TracedArgument traceToArgument(const Value &Operand, const Layout &From,
                               const Frame &Helper) {
  // Latest first, so that each value is visited once, with all its layouts.
  auto IsLater = [](const Value *A, const Value *B) { return A->Id > B->Id; };
  std::map<const Value *, std::set<Axes>, decltype(IsLater)> Pending;
  for (const Axes &Labels : expandPattern(From.Pattern, Operand.Rank))
    Pending[&Operand].insert(Labels);
  Pending.try_emplace(&Operand);

  TracedArgument Result;
  bool IsLost = false;
  while (!Pending.empty()) {
    auto Next = Pending.extract(Pending.begin());
    const Value &V = *Next.key();
    const std::set<Axes> &Possible = Next.mapped();
    IsLost |= Possible.empty();
    if (V.Kind == Op::Argument && V.In == &Helper && !Result.Argument) {
      Result = {&V, nullptr, IsLost ? std::nullopt : summarize(Possible)};
    } else if (Result.Argument) {
      return {nullptr, &Operand};
    } else if (V.Kind == Op::Phi) {
      for (const Value *Option : V.Inputs)
        Pending[Option].insert(Possible.begin(), Possible.end());
    } else if (const Value *Input = movedInput(V)) {
      std::set<Axes> Before =
          isMove(V.Kind) ? axesBefore(V, Possible) : Possible;
      IsLost |= Before.empty();
      Pending[Input].merge(Before);
    } else {
      return {nullptr, &V};
    }
  }
  if (Result.Axes)
    Result.Axes->IsAssumed |= From.IsAssumed;
  return Result;
}

bool leaks(const Value &Argument,
           llvm::function_ref<bool(const Value &, unsigned Side)> IsWanted) {
  llvm::SmallSetVector<const Value *, 32> Reached;
  Reached.insert(Argument.In->Result);
  for (size_t I = 0; I < Reached.size(); ++I) {
    const Value &V = *Reached[I];
    // A kernel beside the products is better off with quantized operands.
    if (V.Id <= Argument.Id || V.Kind == Op::External)
      continue;
    for (auto [Side, Source] : llvm::enumerate(V.sources()))
      if (!IsWanted(V, Side))
        Reached.insert(Source);
  }
  return Reached.contains(&Argument);
}

} // namespace attnquant
