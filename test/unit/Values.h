// Makes the values of a graph by hand.

#ifndef ATTNQUANT_TEST_UNIT_VALUES_H
#define ATTNQUANT_TEST_UNIT_VALUES_H

#include "Graph/Axes.h"

#include <gtest/gtest.h>

namespace attnquant {

class ValuesTest : public testing::Test {
protected:
  using Values = llvm::SmallVector<const Value *, 4>;

  Value &make(Op Kind, const Values &Inputs = {}, llvm::StringRef Text = "") {
    Value &V = Made.emplace_back();
    V.Kind = Kind;
    V.Inputs = Inputs;
    V.Equation = Text;
    V.Syntax = &Unnamed;
    V.Rank = inferRank(V);
    return V;
  }

  /// A rank of zero is unknown.
  const Value *tensor(unsigned Rank = 0) {
    Value &V = make(Op::Input);
    V.Rank = Rank;
    return &V;
  }

  const Value *number(int64_t Number, Op Kind = Op::Integer) {
    Value &V = make(Kind);
    V.Number = Number;
    return &V;
  }

  const Value *list(const Values &Items) {
    Value &V = make(Op::Tuple, Items);
    V.IsOrdered = true;
    return &V;
  }

  const Value *numbers(llvm::ArrayRef<int> Numbers) {
    Values Items;
    for (int Number : Numbers)
      Items.push_back(number(Number));
    return list(Items);
  }

  /// `Input.kind(Arguments...)`
  Value &call(Op Kind, const Value *Input, llvm::ArrayRef<int> Arguments = {}) {
    Values Inputs{Input};
    for (int Argument : Arguments)
      Inputs.push_back(number(Argument));
    return make(Kind, Inputs);
  }

private:
  std::deque<Value> Made;
  Node Unnamed;
};

} // namespace attnquant

#endif // ATTNQUANT_TEST_UNIT_VALUES_H
