#include "Graph/Axes.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <numeric>

using llvm::ArrayRef;
using llvm::StringRef;

namespace attnquant {

/// For each axis of a result, the input's axis that it is, or NewAxis.
using AxisMap = llvm::SmallVector<int, MaxRank>;
constexpr int NewAxis = -1;

std::vector<Axes> expandPattern(StringRef Pattern, unsigned Rank) {
  if (Pattern.contains('|')) {
    std::vector<Axes> All;
    for (StringRef One : llvm::split(Pattern, '|'))
      if (Rank == 0 || One.size() == Rank)
        All.push_back(One.str());
    return All;
  }
  if (!Pattern.contains('.'))
    return {Pattern.str()};
  auto [Front, Back] = Pattern.split('.');
  std::vector<Axes> All;
  for (size_t Size = Pattern.size() - 1; Size <= MaxRank; ++Size)
    if (Rank == 0 || Size == Rank)
      All.push_back(Front.str() + Axes(Size + 1 - Pattern.size(), BatchAxis) +
                    Back.str());
  return All;
}

std::optional<unsigned> axisOf(const Value *Argument, unsigned Rank) {
  if (Argument && Argument->Kind == Op::Tuple && Argument->Inputs.size() == 1)
    Argument = Argument->input(0);
  if (!Argument ||
      (Argument->Kind != Op::Integer && Argument->Kind != Op::Rank))
    return std::nullopt;
  bool FromEnd = Argument->Kind == Op::Rank || Argument->Number < 0;
  int64_t Axis = Argument->Number + (FromEnd ? Rank : 0);
  return Axis >= 0 && Axis < Rank ? std::optional<unsigned>(Axis)
                                  : std::nullopt;
}

std::optional<ArrayRef<const Value *>> listOf(const Value *Argument) {
  if (Argument && Argument->Kind == Op::Tuple && Argument->IsOrdered)
    return Argument->Inputs;
  return std::nullopt;
}

static bool isOne(const Value *Size) {
  return Size->Kind == Op::Integer && Size->Number == 1;
}

/// For `x.index({...})`. A tensor among the indices is taken to have one axis.
static std::optional<AxisMap> indexing(const Value &V, const AxisMap &Input) {
  auto Items = listOf(V.input(1));
  if (!Items)
    return std::nullopt;
  auto Is = [](const Value *Item, StringRef Name) {
    return StringRef(Item->Syntax->Name).ends_with(Name);
  };
  auto IsEllipsis = [&](const Value *Item) {
    return Is(Item, "...") || Is(Item, "::Ellipsis");
  };
  size_t Named = llvm::count_if(*Items, [&](const Value *Item) {
    return !IsEllipsis(Item) && !Is(Item, "::None");
  });
  if (Named > Input.size() || llvm::count_if(*Items, IsEllipsis) > 1)
    return std::nullopt;

  AxisMap Map;
  ArrayRef<int> Rest = Input;
  for (auto [Index, Item] : llvm::enumerate(*Items)) {
    if (Is(Item, "::None")) {
      Map.push_back(NewAxis);
      continue;
    }
    const Node &List = *V.input(1)->Syntax;
    bool IsNumber =
        !isTensor(Item->Kind) || (Index < List.Children.size() &&
                                  List.Children[Index].Type == Node::Scalar);
    size_t Count = IsEllipsis(Item) ? Input.size() - Named : 1;
    if (IsEllipsis(Item) || Is(Item, "Slice") || !IsNumber)
      llvm::append_range(Map, Rest.take_front(Count));
    Rest = Rest.drop_front(Count);
  }
  llvm::append_range(Map, Rest);
  return Map;
}

static std::optional<AxisMap> permutation(const Value &V, AxisMap Map) {
  if (V.Inputs.size() == 1)
    return AxisMap(llvm::reverse(Map));
  auto Order = listOf(V.input(1));
  if (!Order || Order->size() != Map.size())
    return std::nullopt;
  for (auto [To, From] : llvm::zip(Map, *Order)) {
    std::optional<unsigned> Axis = axisOf(From, Map.size());
    if (!Axis)
      return std::nullopt;
    To = *Axis;
  }
  return Map;
}

static std::optional<AxisMap> axisMap(const Value &V, unsigned Rank) {
  AxisMap Map(Rank);
  std::iota(Map.begin(), Map.end(), 0);
  bool Inserts = V.Kind == Op::Unsqueeze || V.Kind == Op::Stack;
  const Value *AxisArgument =
      V.Kind == Op::Stack ? V.Inputs.back() : V.input(1);
  std::optional<unsigned> First = axisOf(AxisArgument, Rank + Inserts);
  std::optional<unsigned> Second = axisOf(V.input(2), Rank);
  // These default to axis 0.
  if ((!AxisArgument && (V.Kind == Op::Select || V.Kind == Op::Flatten)) ||
      (V.Kind == Op::Stack && isTensor(AxisArgument->Kind)))
    First = 0;

  switch (V.Kind) {
  case Op::SwapLast:
    if (Rank < 2)
      return std::nullopt;
    std::swap(Map[Rank - 2], Map[Rank - 1]);
    return Map;
  case Op::Transpose:
    if (!First || !Second)
      return std::nullopt;
    std::swap(Map[*First], Map[*Second]);
    return Map;
  case Op::MoveAxis:
    if (!First || !Second)
      return std::nullopt;
    Map.erase(Map.begin() + *First);
    Map.insert(Map.begin() + *Second, *First);
    return Map;
  case Op::Permute:
    return permutation(V, Map);
  case Op::Flatten:
    if (!V.input(2))
      Second = Rank - 1;
    if (!First || !Second || *First > *Second)
      return std::nullopt;
    Map.erase(Map.begin() + *First, Map.begin() + *Second);
    return Map;
  case Op::Unflatten: {
    auto Sizes = listOf(V.input(2));
    if (!First || !Sizes || Sizes->empty())
      return std::nullopt;
    Map.insert(Map.begin() + *First, Sizes->size() - 1, NewAxis);
    return Map;
  }
  case Op::Unsqueeze:
  case Op::Stack:
    if (!First)
      return std::nullopt;
    Map.insert(Map.begin() + *First, NewAxis);
    return Map;
  case Op::Sum:
  case Op::Reduce:
  case Op::LogSumExp:
    if (First && V.input(2) && isOne(V.input(2))) {
      Map[*First] = NewAxis;
      return Map;
    }
    [[fallthrough]];
  case Op::Squeeze:
  case Op::Select:
    if (!First)
      return std::nullopt;
    Map.erase(Map.begin() + *First);
    return Map;
  case Op::Expand:
    if (auto Sizes = listOf(V.input(1)); Sizes && Sizes->size() > Rank)
      Map.insert(Map.begin(), Sizes->size() - Rank, NewAxis);
    return Map;
  case Op::Index:
    return indexing(V, Map);
  case Op::Reshape:
    return std::nullopt;
  default:
    return Map;
  }
}

static unsigned broadcastRank(ArrayRef<const Value *> Inputs) {
  unsigned Rank = 0;
  for (const Value *Input : Inputs) {
    if (!isTensor(Input->Kind) || Input->IsNumber)
      continue;
    if (Input->Rank == 0)
      return 0;
    Rank = std::max(Rank, Input->Rank);
  }
  return Rank;
}

static unsigned productRank(const Value &V) {
  auto [Operands, Result] = StringRef(V.Equation).split("->");
  if (!Result.contains('.'))
    return Result.size();
  size_t Unnamed = 0;
  auto [Left, Right] = Operands.split(',');
  for (auto [Term, Rank] :
       {std::pair(Left, V.input(0)->Rank), {Right, V.input(1)->Rank}}) {
    if (!Term.contains('.'))
      continue;
    if (Rank == 0 || Rank + 1 < Term.size())
      return 0;
    Unnamed = std::max(Unnamed, Rank + 1 - Term.size());
  }
  return Unnamed + Result.size() - 1;
}

unsigned inferRank(const Value &V) {
  if (V.Inputs.empty())
    return 0;
  unsigned First = V.input(0)->Rank;
  switch (V.Kind) {
  case Op::Reshape:
  case Op::Permute:
  case Op::Expand: {
    auto Sizes = listOf(V.input(1));
    return Sizes ? Sizes->size() : V.input(1) ? V.input(1)->Rank : First;
  }
  case Op::Product:
    return productRank(V);
  case Op::Phi:
    return llvm::all_of(V.Inputs,
                        [&](const Value *In) { return In->Rank == First; })
               ? First
               : 0;
  case Op::Concat:
    for (const Value *Input : V.Inputs)
      First = std::max(First, Input->Rank);
    return First;
  case Op::Multiply:
  case Op::Divide:
  case Op::Elementwise:
    return broadcastRank(V.Inputs);
  case Op::Flatten: {
    auto IsAbsentOr = [&](unsigned Index, int64_t Axis) {
      const Value *Given = V.input(Index);
      return !Given || (Given->Kind == Op::Integer && Given->Number == Axis);
    };
    if (IsAbsentOr(1, 0) && IsAbsentOr(2, -1))
      return 1;
    [[fallthrough]];
  }
  default:
    if (!has(V.Kind, trait::MapsAxes) || First == 0)
      return 0;
    std::optional<AxisMap> Map = axisMap(V, First);
    return Map ? Map->size() : 0;
  }
}

/// A reshape is taken to regroup the leading axes, and keep the trailing ones.
static std::optional<Axes> reshapedAxes(const Value &V, const Axes &Input) {
  auto Sizes = listOf(V.input(1));
  if (!Sizes)
    return Input;
  Axes Followed = Input;
  llvm::erase(Followed, UnitAxis);
  Followed.erase(0, Followed.find_last_of(BatchAxis) + 1);
  if (Followed.empty())
    return Sizes->size() == Input.size() ? std::optional(Input) : std::nullopt;

  // With two axes to place, a size of 1 may be one of them.
  bool SkipsUnits = Followed.size() == 1;
  Axes Output(Sizes->size(), BatchAxis);
  for (size_t I = Output.size(); I-- > 0 && !Followed.empty();) {
    if (SkipsUnits && isOne((*Sizes)[I])) {
      Output[I] = UnitAxis;
    } else {
      Output[I] = Followed.back();
      Followed.pop_back();
    }
  }
  return Output;
}

std::optional<Axes> axesAfter(const Value &V, const Axes &Input) {
  if (V.Kind == Op::Reshape)
    return reshapedAxes(V, Input);
  std::optional<AxisMap> Map = axisMap(V, Input.size());
  if (!Map)
    return std::nullopt;
  Axes Output;
  for (int From : *Map)
    Output += From != NewAxis           ? Input[From]
              : V.Kind == Op::Unsqueeze ? UnitAxis
                                        : BatchAxis;
  // Broadcasting adds leading axes.
  if (V.Rank > Output.size())
    Output.insert(0, V.Rank - Output.size(), BatchAxis);
  return Output;
}

static const Value *skipArguments(const Value *V) {
  while (isAlias(V->Kind) || V->Kind == Op::Copy)
    V = V->input(0);
  return V;
}

/// The layout before a reshape, which splits or joins heads.
static std::optional<std::string> unreshapedPattern(const Value &V,
                                                    StringRef Output) {
  size_t Token = Output.find('t');
  if (Token == StringRef::npos || Output.count('t') > 1)
    return std::nullopt;
  if (Output.ends_with("td"))
    return ".td";
  if (!Output.ends_with("d"))
    return std::nullopt;

  // `x.view({x.size(0), x.size(1), heads, -1})` says where the tokens were.
  auto Sizes = listOf(V.input(1));
  const Value *Size = Sizes ? (*Sizes)[Token] : nullptr;
  bool IsOwnSize = Size && Size->Kind == Op::Size && Size->Axis &&
                   skipArguments(Size->input(0)) == skipArguments(V.input(0));
  if (IsOwnSize && Size->Axis == 0)
    return "t.d";
  if (V.input(0)->Rank == Output.size())
    return Output.str();
  if (Token == 0 && Output.size() == 3 && !IsOwnSize)
    return "t.d";
  if (Token > 0 && Token + 3 == Output.size())
    return ".td";
  return std::nullopt;
}

std::vector<Axes> axesBefore(const Value &V, const Axes &Output) {
  unsigned Known = V.input(0)->Rank;
  if (V.Rank != 0 && V.Rank != Output.size())
    return {};
  if (V.Kind == Op::Reshape) {
    std::optional<std::string> Pattern = unreshapedPattern(V, Output);
    return Pattern ? expandPattern(*Pattern, Known) : std::vector<Axes>();
  }
  // An expand that adds axes is rare, and says nothing about where they were.
  if (V.Kind == Op::Expand && Known == 0)
    return {Output};
  std::vector<Axes> All;
  for (unsigned Rank = 1; Rank <= MaxRank; ++Rank) {
    std::optional<AxisMap> Map = axisMap(V, Rank);
    if ((Known && Rank != Known) || !Map || Map->size() != Output.size())
      continue;
    Axes Input(Rank, BatchAxis);
    for (auto [Label, From] : llvm::zip(Output, *Map))
      if (From != NewAxis)
        Input[From] = Label;
    All.push_back(Input);
  }
  return All;
}

std::set<Axes> axesBefore(const Value &V, const std::set<Axes> &Possible) {
  std::set<Axes> All;
  for (const Axes &Labels : Possible)
    for (const Axes &Earlier : axesBefore(V, Labels))
      All.insert(Earlier);
  return All;
}

bool swapsLastTwo(const Value &V, unsigned Rank) {
  if (!has(V.Kind, trait::Permutes))
    return false;
  std::vector<Axes> Possible = expandPattern(".td", Rank ? Rank : V.Rank);
  return !Possible.empty() && llvm::all_of(Possible, [&](Axes Labels) {
    // Distinct letters, so that a move among the leading axes shows.
    std::iota(Labels.begin(), Labels.end(), 'A');
    std::optional<Axes> After = axesAfter(V, Labels);
    std::swap(Labels[Labels.size() - 2], Labels.back());
    return After == Labels;
  });
}

} // namespace attnquant
