#include "Values.h"

#include "Graph/Length.h"

namespace attnquant {
namespace {

using AxesTest = ValuesTest;
using List = std::vector<Axes>;

TEST_F(AxesTest, ExpandsAPatternToEachRank) {
  EXPECT_EQ(expandPattern(".td", 0),
            (List{"td", "btd", "bbtd", "bbbtd", "bbbbtd"}));
  EXPECT_EQ(expandPattern("t.d", 4), List{"tbbd"});
  EXPECT_EQ(expandPattern("bhtd", 0), List{"bhtd"});
  EXPECT_EQ(expandPattern(".td", 1), List{});
  EXPECT_EQ(expandPattern(".td", MaxRank + 1), List{});
}

TEST_F(AxesTest, ReadsAnAxisFromEitherEnd) {
  EXPECT_EQ(axisOf(number(3), 4), 3u);
  EXPECT_EQ(axisOf(number(-4), 4), 0u);
  EXPECT_EQ(axisOf(number(-2, Op::Rank), 4), 2u);
  EXPECT_EQ(axisOf(numbers({-1}), 4), 3u);
  for (const Value *Bad : Values{number(4), number(-5), number(0, Op::Rank),
                                 numbers({0, 1}), &make(Op::Scalar), nullptr})
    EXPECT_EQ(axisOf(Bad, 4), std::nullopt);
}

TEST_F(AxesTest, FollowsEachMoveOfFourAxes) {
  const struct {
    Op Kind;
    std::vector<int> Arguments;
    std::optional<Axes> Expected;
  } Cases[] = {
      {Op::Copy, {}, "WXYZ"},
      {Op::SwapLast, {}, "WXZY"},
      {Op::Transpose, {1, -1}, "WZYX"},
      {Op::Transpose, {1, 4}, std::nullopt},
      {Op::MoveAxis, {0, 2}, "XYWZ"},
      {Op::MoveAxis, {-1, 1}, "WZXY"},
      {Op::Permute, {}, "ZYXW"},
      {Op::Flatten, {}, "Z"},
      {Op::Flatten, {2}, "WXZ"},
      {Op::Flatten, {0, 1}, "XYZ"},
      {Op::Flatten, {2, 1}, std::nullopt},
      {Op::Unsqueeze, {1}, "W1XYZ"},
      {Op::Unsqueeze, {-1}, "WXYZ1"},
      {Op::Unsqueeze, {5}, std::nullopt},
      {Op::Squeeze, {1}, "WYZ"},
      {Op::Select, {}, "XYZ"},
      {Op::Select, {2, 1}, "WXZ"},
      {Op::Stack, {2}, "WXbYZ"},
      {Op::Stack, {}, "bWXYZ"},
      {Op::Sum, {-1}, "WXY"},
      {Op::Sum, {-1, true}, "WXYb"},
  };
  for (const auto &Case : Cases) {
    SCOPED_TRACE(&Case - Cases);
    const Value &Moved = call(Case.Kind, tensor(4), Case.Arguments);
    EXPECT_EQ(axesAfter(Moved, "WXYZ"), Case.Expected);
    EXPECT_EQ(Moved.Rank, Case.Expected.value_or("").size());
  }
}

TEST_F(AxesTest, FollowsMovesThatTakeAList) {
  auto After = [&](Op Kind, const Values &Inputs) {
    return axesAfter(make(Kind, Inputs), "XYZ");
  };
  const Value *X = tensor();
  EXPECT_EQ(After(Op::Permute, {X, numbers({1, -1, 0})}), "YZX");
  EXPECT_EQ(After(Op::Permute, {X, numbers({1, 0})}), std::nullopt);
  EXPECT_EQ(After(Op::Unflatten, {X, number(-1), numbers({8, 64})}), "XYbZ");
  EXPECT_EQ(After(Op::Expand, {X, numbers({2, -1, -1, -1})}), "bXYZ");
}

TEST_F(AxesTest, FollowsIndexing) {
  std::deque<Node> Nodes;
  auto Named = [&](const char *Name) {
    Value &Item = make(Op::Scalar);
    Item.Syntax = &Nodes.emplace_back();
    Nodes.back().Name = Name;
    return &Item;
  };
  auto After = [&](const Values &Items) {
    return axesAfter(make(Op::Index, {tensor(), list(Items)}), "XYZ");
  };
  const Value *Rest = Named("..."), *Slice = Named("indexing::Slice");
  EXPECT_EQ(After({Slice, number(0)}), "XZ");
  EXPECT_EQ(After({Rest, number(0)}), "XY");
  EXPECT_EQ(After({Slice, Named("indexing::None")}), "XbYZ");
  EXPECT_EQ(After({tensor()}), "XYZ");
  EXPECT_EQ(After({Rest, Rest}), std::nullopt);
  EXPECT_EQ(After({Slice, Slice, Slice, Slice}), std::nullopt);
}

TEST_F(AxesTest, AReshapeOfScoresKeepsTheTrailingAxes) {
  auto Reshaped = [&](const Axes &Input, llvm::ArrayRef<int> Sizes) {
    return axesAfter(make(Op::Reshape, {tensor(), numbers(Sizes)}), Input);
  };
  EXPECT_EQ(Reshaped("bLR", {2, 8, 5, 7}), "bbLR");
  EXPECT_EQ(Reshaped("bb1R", {16, 7, 1}), "bR1");
  EXPECT_EQ(Reshaped("bLR", {16, 1, 7}), "bLR");
  EXPECT_EQ(Reshaped("LRb", {5, 7}), std::nullopt);
  // A batch of one goes too, so this has no single answer.
  EXPECT_EQ(axesAfter(call(Op::Squeeze, tensor()), "b1R1"), std::nullopt);
}

TEST_F(AxesTest, InfersRanks) {
  const Value *Two = tensor(2), *Four = tensor(4), *Unknown = tensor();
  EXPECT_EQ(make(Op::Multiply, {Two, Four, number(2)}).Rank, 4u);
  EXPECT_EQ(make(Op::Multiply, {Four, Unknown}).Rank, 0u);
  EXPECT_EQ(make(Op::Concat, {Unknown, Four}).Rank, 4u);
  EXPECT_EQ(make(Op::Phi, {Four, Four}).Rank, 4u);
  EXPECT_EQ(make(Op::Phi, {Four, Two}).Rank, 0u);
  EXPECT_EQ(make(Op::Reshape, {Unknown, numbers({1, 2, 3})}).Rank, 3u);
  EXPECT_EQ(make(Op::Product, {Two, Four}, ".lc,.cr->.lr").Rank, 4u);
  EXPECT_EQ(make(Op::Product, {Four, Unknown}, ".lc,.cr->.lr").Rank, 0u);
  EXPECT_EQ(make(Op::Product, {Unknown, Unknown}, "bid,bjd->bij").Rank, 3u);
  EXPECT_EQ(make(Op::Opaque, {Four}).Rank, 0u);
}

TEST_F(AxesTest, GoesBackThroughAMove) {
  EXPECT_EQ(axesBefore(call(Op::Transpose, tensor(), {1, 2}), Axes("bhtd")),
            List{"bthd"});
  EXPECT_EQ(axesBefore(call(Op::Select, tensor(), {0, 1}), Axes("htd")),
            List{"bhtd"});
  EXPECT_EQ(axesBefore(call(Op::Copy, tensor(3)), Axes("bhtd")), List{});
  EXPECT_EQ(
      axesBefore(call(Op::SwapLast, tensor()), std::set<Axes>{"dt", "bdt"}),
      (std::set<Axes>{"td", "btd"}));
}

TEST_F(AxesTest, GoesBackThroughASplitIntoHeads) {
  const Value *X = tensor(3);
  const Value &Split = make(Op::Reshape, {X, numbers({2, 5, 8, 64})});
  EXPECT_EQ(axesBefore(Split, Axes("bthd")), List{"btd"});
  EXPECT_EQ(axesBefore(Split, Axes("bhdt")), List{});

  // x.view({x.size(0), -1, 8, 64})
  Value &Tokens = make(Op::Size, {X});
  Tokens.Axis = 0;
  const Value *Sizes = list({&Tokens, number(-1), number(8), number(64)});
  EXPECT_EQ(axesBefore(make(Op::Reshape, {X, Sizes}), Axes("tbhd")),
            List{"tbd"});
}

TEST_F(AxesTest, ASwapOfTheLastTwoMustHoldAtEveryPossibleRank) {
  EXPECT_TRUE(swapsLastTwo(call(Op::Transpose, tensor(), {-1, -2}), 0));
  const Value &Fixed = call(Op::Transpose, tensor(), {1, 2});
  EXPECT_TRUE(swapsLastTwo(Fixed, 3));
  EXPECT_FALSE(swapsLastTwo(Fixed, 4));
  EXPECT_FALSE(swapsLastTwo(Fixed, 0));
  auto Permutes = [&](llvm::ArrayRef<int> Order) {
    return swapsLastTwo(make(Op::Permute, {tensor(), numbers(Order)}), 0);
  };
  EXPECT_TRUE(Permutes({0, 1, 3, 2}));
  EXPECT_FALSE(Permutes({1, 0, 3, 2}));
}

TEST_F(AxesTest, AUnitAxisNeedsProof) {
  const Value &Added = call(Op::Unsqueeze, tensor(2), {1});
  EXPECT_TRUE(Length::of(Added, 3, 1).isOne());
  EXPECT_FALSE(Length::of(Added, 3, 2).isOne());
  EXPECT_TRUE(Length::of(call(Op::SwapLast, &Added), 3, 2).isOne());
  EXPECT_FALSE(
      Length::of(make(Op::Expand, {&Added, numbers({2, 5, 8})}), 3, 1).isOne());
  const Value &Viewed = make(Op::Reshape, {tensor(), numbers({2, 1, 8})});
  EXPECT_TRUE(Length::of(Viewed, 3, 1).isOne());
  EXPECT_FALSE(Length::of(Viewed, 3, 0).isOne());
}

TEST_F(AxesTest, ALengthIsFollowedThroughMovesAndLayers) {
  const Value *X = tensor();
  Value &Tokens = make(Op::Size, {X});
  Tokens.Axis = 1;
  const Value &Keys = call(Op::SwapLast, &make(Op::Linear, {X}));
  EXPECT_TRUE(Length::of(Keys, 3, 2).equals(Length::of(Tokens)));
  EXPECT_FALSE(Length::of(Keys, 3, 1).equals(Length::of(Tokens)));
  EXPECT_FALSE(Length::of(Keys, 4, 3).equals(Length::of(Tokens)));
  EXPECT_FALSE(Length::of(call(Op::Slice, X), 3, 1).equals(Length::of(Tokens)));
  EXPECT_TRUE(Length::of(make(Op::Concat, {X, X, number(1)}), 3, 1).isMany());
}

} // namespace
} // namespace attnquant
