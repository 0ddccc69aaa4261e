// Where the interpreter sees that an argument's identity matters. A wrap would
// pass a copy of the handle in its place.

#include "Graph/Interpreter.h"

#include "llvm/ADT/SetVector.h"

namespace attnquant {

constexpr const char *NoLongerMoved =
    "would no longer empty the tensor that is moved from";

/// Holds the moves of a variable that no assignment has made up for.
Slot Interpreter::moveMark(unsigned Number) const {
  auto [Owner, Index] = variable(Number);
  return {Owner, Index | 1U << 30};
}

void Interpreter::noteMove(const Node &Argument) {
  if (Argument.IsLocal)
    State.set(moveMark(Argument.Number), make(Op::Input, Argument));
  else
    G.Hazards[&Argument] = NoLongerMoved;
}

void Interpreter::noteUse(const Node &Variable) {
  if (Variable.ShowsIdentity)
    for (const Value *V = State.get(variable(Variable.Number));
         V && V->Kind == Op::Argument && V->Written[0]->ByReference;
         V = V->input(0))
      G.Hazards[V->Written[0]] = "would show in the helper, which takes its "
                                 "address or forwards it to overloads";

  const Value *Mark = State.get(moveMark(Variable.Number));
  if (!Mark)
    return;
  llvm::SmallSetVector<const Value *, 4> Marks;
  Marks.insert(Mark);
  for (size_t I = 0; I < Marks.size(); ++I) {
    if (Marks[I]->Kind == Op::Input)
      G.Hazards[Marks[I]->Syntax] = NoLongerMoved;
    Marks.insert(Marks[I]->Inputs.begin(), Marks[I]->Inputs.end());
  }
}

void Interpreter::forgetMove(unsigned Number) {
  if (const Value *Mark = State.get(moveMark(Number)))
    State.set(moveMark(Number), make(Op::Undefined, *Mark->Syntax));
}

static bool isName(const Node &N) {
  return N.Kind == Node::Variable || N.Kind == Node::This ||
         N.Kind == Node::Global ||
         (N.Kind == Node::Field && isName(N.Children[0]));
}

void Interpreter::noteRebinding(llvm::ArrayRef<Node> Written,
                                llvm::ArrayRef<const Value *> Before) {
  for (auto [Argument, Held] : llvm::zip(Written, Before))
    if (Argument.ByReference && !Argument.IsMoved && Argument.mayBeTensor() &&
        isName(Argument) && Held->Kind != Op::Undefined &&
        run(Argument) != Held)
      G.Hazards[&Argument] =
          "would miss an assignment to it that the same call makes";
}

} // namespace attnquant
