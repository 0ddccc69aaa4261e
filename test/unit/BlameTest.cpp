#include "Driver/Blame.h"

#include <gtest/gtest.h>

#include <random>

using namespace attnquant::driver;
using llvm::BitVector;

namespace {

using Changes = std::set<size_t>;
constexpr size_t Count = 500;

/// Blames, and counts the different trials that this takes.
struct Inquiry {
  template <typename Compiler, typename Hints>
  Inquiry(Compiler Compile, Hints Suspects) {
    std::set<Changes> Tried;
    auto Try = [&](const BitVector &Made) {
      Changes Given(Made.set_bits_begin(), Made.set_bits_end());
      Tried.insert(Given);
      return Compile(Given);
    };
    for (const auto &[Change, Error] : blame(Count, Try, Suspects))
      Blamed.insert(Change);
    Trials = Tried.size();

    Changes Rest;
    for (size_t Change = 0; Change < Count; ++Change)
      if (!Blamed.contains(Change))
        Rest.insert(Change);
    EXPECT_TRUE(Tried.contains(Rest));
    EXPECT_TRUE(Compile(Rest).empty());
  }

  Changes Blamed;
  size_t Trials;
};

/// Each of Bad has an error of its own, whose message is its number.
auto failingOn(const Changes &Bad) {
  return [Bad](const Changes &Made) {
    Errors Found;
    for (size_t Change : Bad)
      if (Made.contains(Change))
        Found.push_back({std::to_string(Change)});
    return Found;
  };
}

std::vector<size_t> noHint(const CompileError &) { return {}; }

TEST(Blame, AGoodHintTakesOneMoreTrial) {
  Inquiry Result(failingOn({77}),
                 [](const CompileError &) { return std::vector<size_t>{77}; });
  EXPECT_EQ(Result.Blamed, Changes{77});
  EXPECT_EQ(Result.Trials, 2U);
}

TEST(Blame, AWrongHintBlamesNobody) {
  Inquiry Result(failingOn({77}), [](const CompileError &) {
    return std::vector<size_t>{3, 4};
  });
  EXPECT_EQ(Result.Blamed, Changes{77});
}

TEST(Blame, ManyCulpritsTakeNoMoreTrialsThanOne) {
  std::mt19937 Random(1);
  Changes Bad;
  while (Bad.size() < 200)
    Bad.insert(Random() % Count);
  Inquiry Result(failingOn(Bad), noHint);
  EXPECT_EQ(Result.Blamed, Bad);
  // Two for each of nine bits, and one each with all, with none and the rest.
  EXPECT_LE(Result.Trials, 21U);
}

TEST(Blame, AnErrorHidesTheOthers) {
  Changes Bad = {5, 130, 499};
  auto OnlyFirst = [&](const Changes &Made) {
    Errors Found = failingOn(Bad)(Made);
    Found.resize(std::min<size_t>(Found.size(), 1));
    return Found;
  };
  EXPECT_EQ(Inquiry(OnlyFirst, noHint).Blamed, Bad);
}

TEST(Blame, OneErrorHasSeveralCauses) {
  auto When = [](size_t Needed) {
    return [Needed](const Changes &Made) {
      return Errors(Made.count(9) + Made.count(300) >= Needed, {"error"});
    };
  };
  EXPECT_EQ(Inquiry(When(1), noHint).Blamed, (Changes{9, 300}));
  EXPECT_EQ(Inquiry(When(2), noHint).Blamed, Changes{300});
}

} // namespace
