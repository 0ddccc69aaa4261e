#include "Match/Readings.h"

#include "Base/Known.h"

using llvm::StringRef;

namespace attnquant {
namespace {

/// With more, the axes count as lost.
constexpr size_t MaxReadings = 64;

bool isToken(char Label) { return llvm::is_contained(SideLabels, Label); }
size_t countTokens(StringRef Labels) { return llvm::count_if(Labels, isToken); }

/// The one side that has labels here.
std::optional<unsigned> sideOf(StringRef Labels) {
  bool Left = Labels.contains(SideLabels[0]);
  bool Right = Labels.contains(SideLabels[1]);
  return Left == Right ? std::nullopt : std::optional<unsigned>(Right);
}

Axes without(Axes Labels, char Label) {
  llvm::erase(Labels, Label);
  return Labels;
}

void add(Readings &All, Reading New) {
  for (Reading &Old : All) {
    Reading Same = Old;
    Same.Doubts = New.Doubts;
    if (Same == New) {
      Old.Doubts = std::min(Old.Doubts, New.Doubts);
      return;
    }
  }
  All.push_back(std::move(New));
}

template <typename T, typename Measure>
void keepLeast(std::vector<T> &Items, Measure Doubts) {
  unsigned Least = ~0U;
  for (const T &Item : Items)
    Least = std::min(Least, Doubts(Item));
  narrow(Items, [&](const T &Item) { return Doubts(Item) == Least; });
}

/// Reads one operation that regroups elements. Such a step turns a column of
/// scores into a row without a transpose, if one operand has a single token.
class Regrouping {
public:
  Regrouping(const Value &Score, const Reading &Before, const Value &V);

  void addTo(Readings &All) const;

private:
  /// From has Before's labels, or calls the tokens of one side a unit axis.
  void addReshaped(Reading From, Readings &All) const;
  void addFlattened(Reading From, Readings &All) const;
  void addUnshaped(Reading From, Readings &All) const;
  bool mayBeSingle(unsigned Side) const;
  bool showsBatchChange(size_t FromRank) const;
  bool isOnly(const Length &Size, unsigned Side) const {
    return Size.equals(Tokens[Side]) && !Size.equals(Tokens[1 - Side]);
  }

  const Value &Score;
  const Reading &Before;
  const Value &V;
  std::array<Length, 2> Tokens;
  /// Equal to each axis of the scores and of their operands.
  Length AnyAxis;
  /// Empty unless V is a reshape to a list of sizes.
  llvm::SmallVector<Length> Sizes;
};

Regrouping::Regrouping(const Value &Score, const Reading &Before,
                       const Value &V)
    : Score(Score), Before(Before), V(V) {
  for (unsigned Side : {0, 1})
    if (size_t Axis = Before.Labels.find(SideLabels[Side]);
        Axis != Axes::npos) {
      Tokens[Side] = known(Equation::of(Score))
                         .ownLength(Score, Side, Before.Rank + Before.IsVector);
      Tokens[Side].merge(Length::of(*V.input(0), Before.Labels.size(), Axis));
    }
  if (auto List = listOf(V.input(1)); List && V.Kind == Op::Reshape)
    for (const Value *Size : *List)
      Sizes.push_back(Length::of(*Size));
  if (Sizes.empty())
    return;
  auto AddAxes = [&](const Value &Tensor, unsigned Rank) {
    for (unsigned Axis = 0; Axis < Rank; ++Axis)
      AnyAxis.merge(Length::of(Tensor, Rank, Axis));
  };
  AddAxes(*V.input(0), Before.Labels.size());
  for (const Value *Operand : llvm::ArrayRef(Score.Inputs).take_front(2))
    AddAxes(*Operand,
            Operand->Rank ? Operand->Rank : Before.Rank + Before.IsVector);
}

bool Regrouping::mayBeSingle(unsigned Side) const {
  return sideOf(Before.Labels) == std::nullopt &&
         countTokens(Before.Labels) == 2 && !Tokens[Side].isMany() &&
         !Tokens[0].equals(Tokens[1]) && Before.Normalized != SideLabels[Side];
}

/// Whether the sizes before the last two show that batch axes were merged, or
/// that one was added.
bool Regrouping::showsBatchChange(size_t FromRank) const {
  return llvm::any_of(
      known(listOf(V.input(1))).drop_back(2), [&](const Value *Size) {
        if (FromRank == 2)
          return Length::of(*Size).isOne();
        return Size->Kind == Op::Integer ? Size->Number != 1
                                         : Size->Syntax->Kind == Node::Operator;
      });
}

void Regrouping::addReshaped(Reading From, Readings &All) const {
  std::optional<Axes> After = axesAfter(V, From.Labels);
  if (!After || After->size() < countTokens(From.Labels))
    return;
  bool IsNamed = false;
  size_t Misplaced = 0;
  for (auto [Label, Size] : llvm::zip(*After, Sizes)) {
    if (!isToken(Label))
      continue;
    if (Size.isOne())
      return;
    bool IsOwn = Size.equals(Tokens[Label == SideLabels[1]]);
    IsNamed |= IsOwn;
    From.Doubts += !IsOwn && Size.equals(AnyAxis);
    Misplaced += isOnly(Size, Label == SideLabels[0]);
  }
  // One size alone may serve for both where the lengths are equal.
  if (Misplaced > 0 && Misplaced == countTokens(*After) &&
      countTokens(Before.Labels) == 2)
    return;

  // Where each size is one of the input's, an axis that is left out must be 1.
  auto IsOwnSize = [&](const Length &Size) {
    return Size.isOne() || Size.equals(AnyAxis);
  };
  size_t Long =
      Sizes.size() - llvm::count_if(Sizes, std::mem_fn(&Length::isOne));
  From.Doubts += without(From.Labels, UnitAxis).size() > Long &&
                 llvm::all_of(Sizes, IsOwnSize);

  if (From.Labels != Before.Labels) {
    unsigned Kept = known(sideOf(From.Labels));
    if (llvm::count_if(Sizes, [&](const Length &Size) {
          return Size.equals(Tokens[Kept]);
        }) > 1)
      return;
    From.Doubts -=
        IsNamed && !(Score.input(0)->Origins & Score.input(1)->Origins);
    if (size_t At = After->find(SideLabels[Kept]);
        At != Axes::npos && At > 0 && After->size() >= From.Labels.size())
      (*After)[At - 1] = UnitAxis;
  } else if (countTokens(*After) == 2) {
    From.IsFolded =
        After->size() == 2 && (From.IsFolded || From.Labels.size() > 2);
    // Few people write a reshape that does nothing.
    From.Doubts += *After == From.Labels && After->size() <= 3 && !IsNamed;
    // Nor is it proof that the reshape would do something at another rank.
    From.Doubts += Score.Rank == 0 && !IsNamed && After->size() == 3 &&
                   From.Labels.size() != 3 &&
                   !showsBatchChange(From.Labels.size());
  }
  From.Labels = *After;
  add(All, std::move(From));
}

void Regrouping::addFlattened(Reading From, Readings &All) const {
  size_t Rank = From.Labels.size();
  std::optional<unsigned> First = V.input(1) ? axisOf(V.input(1), Rank) : 0;
  std::optional<unsigned> Last =
      V.input(2) ? axisOf(V.input(2), Rank) : Rank - 1;
  if (!First || !Last || *First > *Last)
    return;
  size_t Count = *Last - *First + 1;
  Axes Merged = without(From.Labels.substr(*First, Count), UnitAxis);
  std::optional<unsigned> Side = sideOf(Merged);
  if (!Side && countTokens(Merged) > 0)
    return;
  From.Labels.replace(*First, Count, 1,
                      Side             ? SideLabels[*Side]
                      : Merged.empty() ? UnitAxis
                                       : BatchAxis);
  add(All, std::move(From));
}

/// squeeze(), or a reshape to a shape that is not written out.
void Regrouping::addUnshaped(Reading From, Readings &All) const {
  From.Doubts += countTokens(From.Labels) == 2;
  Axes Squeezed = without(From.Labels, UnitAxis);
  Axes Other = without(Squeezed, BatchAxis);
  if (V.Kind == Op::Reshape) {
    add(All, From);
    Other = Squeezed;
    if (countTokens(Other) == 1)
      Other.insert(Other.size() - 1, 1, UnitAxis);
  }
  for (const Axes &Labels : {Squeezed, Other}) {
    From.Labels = Labels;
    add(All, From);
  }
}

void Regrouping::addTo(Readings &All) const {
  auto Add = V.Kind == Op::Flatten ? &Regrouping::addFlattened
             : Sizes.empty()       ? &Regrouping::addUnshaped
                                   : &Regrouping::addReshaped;
  (this->*Add)(Before, All);
  for (unsigned Side : {0, 1}) {
    if (!mayBeSingle(Side))
      continue;
    Reading Single = Before;
    Single.Labels[Single.Labels.find(SideLabels[Side])] = UnitAxis;
    Single.Doubts = Before.doubts() + 1;
    Single.IsFolded = false;
    (this->*Add)(Single, All);
  }
}

bool regroups(const Value &V) {
  return V.Kind == Op::Reshape || V.Kind == Op::Flatten ||
         (V.Kind == Op::Squeeze && V.Inputs.size() == 1);
}

bool mayBeVector(const Value *Operand) {
  while (isAlias(Operand->Kind) || Operand->Kind == Op::Copy ||
         Operand->Kind == Op::Cast || Operand->Kind == Op::Quantize)
    Operand = Operand->input(0);
  return Operand->Rank == 0 && Operand->isActivation() &&
         !has(Operand->Kind, trait::Permutes) && Operand->Kind != Op::Unsqueeze;
}

struct Applied {
  const Reading *Of;
  Equation::Effect Effect;

  /// Rows of weights are queries, unless a reshape was misread.
  unsigned doubts() const {
    return Of->doubts() + (!Effect.Batched.empty() &&
                           llvm::is_contained(Effect.Own, BatchAxis));
  }
  bool sumsTokens() const { return countTokens(Effect.Contracted) > 0; }
};

std::vector<Applied> applyAll(const Readings &All, const Value &Product,
                              unsigned Side) {
  std::vector<Applied> Fitting;
  if (std::optional<Equation> E = Equation::of(Product))
    for (const Reading &R : All)
      if (std::optional<Equation::Effect> Effect = E->apply(Side, R.Labels))
        Fitting.push_back({&R, *Effect});
  return Fitting;
}

/// Whether the values are as many as the tokens that a reading sums over, as
/// when they are the keys, while the other operand is not.
bool valuesConfirm(const Value &Score, const Applied &A, const Value &Context,
                   unsigned Side) {
  std::optional<unsigned> Keys = sideOf(A.Effect.Contracted);
  if (!Keys)
    return false;
  Equation First = known(Equation::of(Score));
  unsigned Rank = A.Of->Rank + A.Of->IsVector;
  Length Summed = known(Equation::of(Context))
                      .summedLength(Context, 1 - Side,
                                    std::max<size_t>(2, A.Of->Labels.size()));
  const Value &Values = *Context.input(1 - Side);
  return Summed.equals(First.ownLength(Score, *Keys, Rank)) &&
         (Score.input(1 - *Keys)->Origins & ~Values.Origins) != 0 &&
         !Summed.equals(First.ownLength(Score, 1 - *Keys, Rank));
}

} // namespace

Readings readProduct(const Value &Score) {
  std::optional<Equation> E = Equation::of(Score);
  if (!E)
    return {};
  std::vector<std::pair<Reading, bool>> Possible;
  std::vector<Axes> Results = E->resultAxes(Score);
  for (Axes Labels : Results) {
    unsigned Rank = Labels.size();
    bool Fits = true;
    for (unsigned Side : {0, 1}) {
      Length Summed = E->summedLength(Score, Side, Rank);
      Fits &= !Summed.isOne() && !Summed.isDoubtful();
      // One query against many keys has an axis of length 1.
      if (E->countOwn(Side) == 1 && E->ownLength(Score, Side, Rank).isOne())
        Labels[Labels.find(SideLabels[Side])] = UnitAxis;
    }
    Possible.push_back(
        {{Labels, Rank, Results.size() > 1 && Rank > UsualMaxRank}, Fits});
  }
  narrow(Possible, [](const auto &Each) { return Each.second; });

  Readings All;
  for (const Reading &R : llvm::make_first_range(Possible))
    All.push_back(R);
  if (E->takesVectors() && mayBeVector(Score.input(1)))
    for (const Reading &R : llvm::make_first_range(Possible))
      if (R.Rank <= 3)
        All.push_back({R.Labels.substr(0, R.Rank - 1), R.Rank - 1, 1, 0,
                       /*IsVector=*/true});
  return All;
}

Readings readMove(const Value &Score, const Readings &Before, const Value &V) {
  bool TakesMatrix =
      V.Kind == Op::SwapLast && !lookupOp(V.Syntax->Name).Axes.empty();
  Readings After;
  for (Reading R : Before) {
    if (TakesMatrix && R.Labels.size() > 2)
      continue;
    if (regroups(V)) {
      Regrouping(Score, R, V).addTo(After);
    } else if (std::optional<Axes> Labels = axesAfter(V, R.Labels)) {
      R.Labels = *Labels;
      After.push_back(std::move(R));
    }
  }
  return After.size() > MaxReadings ? Readings() : After;
}

Readings readRestore(const Readings &Before, const Readings &Earlier) {
  Readings After;
  for (const Reading &Now : Before)
    for (Reading Then : Earlier)
      if (Then.Rank == Now.Rank && Then.IsVector == Now.IsVector) {
        Then.Doubts = std::max(Then.Doubts, Now.Doubts);
        Then.Normalized = Now.Normalized;
        add(After, std::move(Then));
      }
  return After;
}

void addReadings(Readings &To, const Readings &More) {
  bool IsLost = To.empty() || More.empty();
  for (const Reading &R : More)
    add(To, R);
  if (IsLost || To.size() > MaxReadings)
    To.clear();
}

std::optional<unsigned> readSoftmax(Readings &All, const Value *Axis) {
  narrow(All, [&](const Reading &R) {
    return axisOf(Axis, R.Labels.size()).has_value();
  });
  for (Reading &R : All)
    if (std::optional<unsigned> At = axisOf(Axis, R.Labels.size()))
      R.Normalized = R.Labels[*At];

  Readings Best = All;
  narrow(Best, [](const Reading &R) { return isToken(R.Normalized); });
  keepLeast(Best, std::mem_fn(&Reading::doubts));
  Axes Normalized;
  for (const Reading &R : Best)
    Normalized += R.Normalized;
  return sideOf(Normalized);
}

std::optional<Readings> readHeadMix(const Readings &All, const Value &Product,
                                    unsigned Side) {
  std::vector<Applied> Fitting = applyAll(All, Product, Side);
  keepLeast(Fitting, [](const Applied &A) { return A.Of->doubts(); });
  if (llvm::any_of(Fitting, std::mem_fn(&Applied::sumsTokens)) ||
      !narrow(Fitting, [](const Applied &A) {
        return llvm::is_contained(A.Effect.Contracted, BatchAxis);
      }))
    return std::nullopt;
  Readings After;
  for (const Applied &A : Fitting)
    After.emplace_back(*A.Of).Labels = A.Effect.Result;
  return After;
}

Summation readContext(const Value &Score, const Readings &All,
                      const Value &Context, unsigned Side) {
  std::vector<Applied> Best = applyAll(All, Context, Side);
  if (Best.empty())
    return {};
  if (!narrow(Best, std::mem_fn(&Applied::sumsTokens)))
    return {Summation::NoTokens};

  auto IsVector = [](const Applied &A) { return A.Of->IsVector; };
  auto IsPerQuery = [](const Applied &A) {
    return countTokens(A.Effect.Batched) > 0;
  };
  bool FitsMatrix = !llvm::all_of(Best, IsVector);
  narrow(Best, std::not_fn(IsPerQuery));
  Summation Result;
  Result.IsPerQuery = FitsMatrix && llvm::all_of(Best, [&](const Applied &A) {
                        return IsVector(A) || IsPerQuery(A);
                      });
  auto IsConfirmed = [&](const Applied &A) {
    return valuesConfirm(Score, A, Context, Side);
  };
  Result.Over =
      narrow(Best,
             [](const Applied &A) {
               return !A.Of->Normalized ||
                      llvm::is_contained(A.Effect.Contracted, A.Of->Normalized);
             })
          ? Summation::NormalizedTokens
          : Summation::OtherTokens;

  auto AgreedSide = [&] {
    Axes Summed;
    for (const Applied &A : Best)
      Summed += A.Effect.Contracted;
    return sideOf(Summed);
  };
  // The values decide, if they can, wherever the readings differ.
  bool IsProved = !AgreedSide() && narrow(Best, IsConfirmed);
  keepLeast(Best, std::mem_fn(&Applied::doubts));
  // An operand of unknown rank is a matrix, unless the code shows otherwise.
  narrow(Best, std::not_fn(IsVector));
  Result.HasVectorQuery = IsVector(Best.front());
  if (!Result.HasVectorQuery || !FitsMatrix || IsProved ||
      llvm::any_of(Best, IsConfirmed))
    Result.KeySide = AgreedSide();
  return Result;
}

} // namespace attnquant
