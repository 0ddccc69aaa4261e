#include "Match/Equation.h"
#include "Values.h"

namespace attnquant {
namespace {

constexpr const char *Matmul = ".lc,.cr->.lr";
using List = std::vector<Axes>;

class EquationTest : public ValuesTest {
protected:
  std::optional<Equation> parse(llvm::StringRef Text) {
    return Equation::of(make(Op::Product, {tensor(), tensor()}, Text));
  }

  Equation equation(llvm::StringRef Text) {
    return parse(Text).value_or(Equation());
  }

  List resultAxes(llvm::StringRef Text, const Value *Left, const Value *Right) {
    return equation(Text).resultAxes(make(Op::Product, {Left, Right}, Text));
  }

  /// The contracted, batched and resulting axes, or nothing.
  List effect(llvm::StringRef Text, unsigned Side, const Axes &Operand) {
    auto E = equation(Text).apply(Side, Operand);
    return E ? List{E->Contracted, E->Batched, E->Result} : List{};
  }
};

TEST_F(EquationTest, NeedsExactlyTwoTerms) {
  EXPECT_TRUE(parse(Matmul));
  for (const char *Text : {"", "?", "ij->ji", "ij,jk,kl->il"})
    EXPECT_FALSE(parse(Text)) << Text;
}

TEST_F(EquationTest, CountsTheAxesOfOneSideAlone) {
  const Equation Grouped = equation("bghnd,bhsd->bghns");
  EXPECT_EQ(Grouped.countOwn(0), 2u);
  EXPECT_EQ(Grouped.countOwn(1), 1u);
  EXPECT_EQ(equation(Matmul).countOwn(0), 1u);
  EXPECT_EQ(equation("bd,bd->b").countOwn(0), 0u);
}

TEST_F(EquationTest, LabelsTheResultBySide) {
  EXPECT_EQ(resultAxes("bihd,bjhd->bjih", tensor(), tensor()), List{"bRLb"});
  EXPECT_EQ(resultAxes(Matmul, tensor(3), tensor(4)), List{"bbLR"});
}

TEST_F(EquationTest, BroadcastingNeverLowersTheRank) {
  EXPECT_EQ(resultAxes(Matmul, tensor(5), tensor()), (List{"bbbLR", "bbbbLR"}));
}

TEST_F(EquationTest, OneQueryGivesAUnitAxis) {
  const Value &Query = call(Op::Unsqueeze, tensor(2), {1});
  const Value &Product = make(Op::Product, {&Query, tensor(3)}, Matmul);
  EXPECT_TRUE(equation(Matmul).ownLength(Product, 0, 3).isOne());
  EXPECT_FALSE(equation(Matmul).ownLength(Product, 1, 3).isOne());
  EXPECT_FALSE(equation(Matmul).summedLength(Product, 0, 3).isOne());
}

TEST_F(EquationTest, SaysWhatBecomesOfAnOperandsAxes) {
  EXPECT_EQ(effect(Matmul, 0, "WXYZ"), (List{"Z", "WX", "WXYb"}));
  EXPECT_EQ(effect(Matmul, 1, "WXYZ"), (List{"Y", "WX", "WXbZ"}));
  EXPECT_EQ(effect(Matmul, 0, "YZ"), (List{"Z", "", "Yb"}));
  EXPECT_EQ(effect("bhij,bjhd->bihd", 0, "WXYZ"), (List{"Z", "WX", "WYXb"}));
  EXPECT_EQ(effect("c,.cr->.r", 0, "Z"), (List{"Z", "", "b"}));
}

TEST_F(EquationTest, MatmulSumsAVector) {
  EXPECT_EQ(effect(Matmul, 0, "Z"), (List{"Z", "", ""}));
}

TEST_F(EquationTest, RefusesAnOperandOfAnotherRank) {
  EXPECT_EQ(effect("blc,bcr->blr", 0, "Z"), List{});
  EXPECT_EQ(effect("bid,bjd->bij", 0, "WXYZ"), List{});
}

TEST_F(EquationTest, SpellsTheLayoutOfAnOperand) {
  const struct {
    const char *Text;
    unsigned Side;
    const char *Expected;
  } Cases[] = {
      {Matmul, 0, ".td"},
      {Matmul, 1, ".dt"},
      {"bihd,bjhd->bhij", 1, "bthd"},
      {"ibnd,jbnd->ijbn", 0, "tbhd"},
      // Without the usual letters, the batch comes before the heads.
      {"xyqd,xykd->xyqk", 0, "bhtd"},
      {"hqd,hkd->hqk", 0, "htd"},
      {"qnd,knd->nqk", 0, "thd"},
  };
  for (const auto &[Text, Side, Expected] : Cases)
    EXPECT_EQ(equation(Text).layout(Side, 'd', 't'), Expected) << Text;
}

TEST_F(EquationTest, OwnAxesPastTheLimitAreHeads) {
  const Equation Grouped = equation("bghnd,bhsd->bghns");
  EXPECT_EQ(Grouped.layout(0, 'd', 't'), "bthtd");
  EXPECT_EQ(Grouped.layout(0, 'd', 't', 1), "bhhtd");
  EXPECT_EQ(equation("bihd,bjd->bihj").layout(0, 'd', 't', 1), "bthd");
}

TEST_F(EquationTest, SpellsTheLayoutOfTheResult) {
  EXPECT_EQ(equation(Matmul).resultLayout(0, 1), ".td");
  EXPECT_EQ(equation(Matmul).resultLayout(1, 1), ".dt");
  EXPECT_EQ(equation("bhij,bjhd->bihd").resultLayout(0, 1), "bthd");
}

} // namespace
} // namespace attnquant
