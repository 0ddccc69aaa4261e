#include "Place/Helper.h"

#include "Match/Upstream.h"

#include "llvm/ADT/SetVector.h"

namespace attnquant {

/// As `q.view({batch, heads, 1, depth})`, before which q may have no token
/// axis.
static bool reshapesOneQuery(const Value &V, const std::set<Axes> &Possible) {
  auto Sizes = listOf(V.input(1));
  if (V.Kind != Op::Reshape || !Sizes)
    return false;
  return llvm::any_of(Possible, [&](Axes Labels) {
    if (Labels.size() != Sizes->size())
      return false;
    if (size_t Token = Labels.find('t');
        Token != Axes::npos && Length::of(*(*Sizes)[Token]).isOne())
      Labels.erase(Token, 1);
    return Labels.ends_with('d') && !llvm::is_contained(Labels, 't');
  });
}

TracedArgument traceToArgument(const Value &Operand, const Layout &From,
                               const Frame &Helper) {
  // Latest first, so that each value is visited once, with all its layouts.
  AxesByValue Pending;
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
      Result = {&V, nullptr,
                IsLost ? std::nullopt : summarize(Possible, From.MayBeSingle)};
    } else if (Result.Argument) {
      return {nullptr, &Operand};
    } else if (V.Kind == Op::Phi) {
      for (const Value *Option : V.Inputs)
        Pending[Option].insert(Possible.begin(), Possible.end());
    } else if (const Value *Input = movedInput(V)) {
      std::set<Axes> Before =
          isMove(V.Kind) ? axesBefore(V, Possible) : Possible;
      if (From.MayBeSingle && reshapesOneQuery(V, Possible)) {
        std::vector<Axes> Single = expandPattern(".d", Input->Rank);
        Before = {Single.begin(), Single.end()};
      }
      IsLost |= Before.empty();
      Pending[Input].merge(Before);
    } else {
      return {nullptr, &V};
    }
  }
  if (Result.Axes)
    Result.Axes->MayBeSingle = From.MayBeSingle;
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
