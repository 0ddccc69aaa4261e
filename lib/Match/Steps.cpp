#include "Match/Steps.h"

#include "Graph/Length.h"
#include "Match/Cache.h"
#include "Match/Trace.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using llvm::StringRef;

namespace attnquant {

constexpr const char *Paged = "the cache is paged";
constexpr const char *JoinsHeads =
    "the cache joins the heads that the product tells apart";
constexpr char AnyEntry = '*';

Axes Trail::layout() const {
  Axes Plain = Labels;
  std::replace_if(Plain.begin(), Plain.end(), llvm::isUpper, BatchAxis);
  // In its usual place, the head axis needs no name.
  if (StringRef Inner = StringRef(Plain).ltrim(BatchAxis);
      Inner == "htd" || Inner == "hdt")
    Plain[Plain.find('h')] = BatchAxis;
  return Plain;
}

void nameHeadAxis(Axes &Labels) {
  size_t Batch = Labels.find_first_of("td");
  if (Batch > 1 && Batch + 2 == Labels.size() &&
      !llvm::isUpper(Labels[Batch - 1]) && !StringRef(Labels).contains("hb")) {
    std::ranges::replace(Labels, 'h', BatchAxis);
    Labels[Batch - 1] = 'h';
  }
}

static char letterFor(int64_t Index) {
  return Index >= 0 && Index < 26 ? static_cast<char>('A' + Index) : AnyEntry;
}

static bool rulesOut(char Wanted, char Entry) {
  return llvm::isUpper(Wanted) && llvm::isUpper(Entry) && Wanted != Entry;
}

static char pickOf(const Value &Element) {
  const Node &N = *Element.Syntax;
  return N.Kind == Node::Element && N.Children[1].Kind == Node::Integer
             ? letterFor(N.Children[1].Number)
             : AnyEntry;
}

static char takePick(Trail &T) {
  char Pick = T.Picks.empty() ? AnyEntry : T.Picks.back();
  T.Picks.resize(T.Picks.size() - !T.Picks.empty());
  return Pick;
}

/// The axis that a view names; the first if it names none.
static std::optional<unsigned> namedAxis(const Value &View, unsigned Rank) {
  return View.input(1) && View.Kind != Op::Index ? axisOf(View.input(1), Rank)
                                                 : 0;
}

/// For each axis of a view's input, the entry that it keeps, if that is a
/// constant.
static std::string keptEntries(const Value &View, unsigned Rank) {
  std::string Entries(Rank, AnyEntry);
  auto Note = [&](unsigned Axis, const Value *Index) {
    if (Index && Index->Kind == Op::Integer)
      Entries[Axis] = letterFor(Index->Number);
  };
  if (std::optional<unsigned> Axis = namedAxis(View, Rank);
      Axis && View.Kind == Op::Select)
    Note(*Axis, View.input(2));
  if (auto Items = listOf(View.input(1)); View.Kind == Op::Index && Items)
    for (auto [Axis, Item, Written] :
         llvm::zip(llvm::seq(Rank), *Items, View.input(1)->Syntax->Children)) {
      if (Written.Type != Node::Scalar && Written.Name != "Slice")
        break;
      Note(Axis, Item);
    }
  return Entries;
}

static bool isTokenOrChannel(char Label) {
  return Label == 't' || Label == 'd';
}

static bool repeats(const Value *V) {
  while (isAlias(V->Kind) || V->Kind == Op::Copy)
    V = V->input(0);
  return has(V->Kind, trait::Repeats);
}

/// A reshape that regroups only batch and head axes.
static std::vector<Axes> beforeReshape(const Value &V, const Axes &Output) {
  const Value &Input = *V.input(0);
  auto Sizes = listOf(V.input(1));
  size_t Token = Output.find('t'), Rank = Input.Rank;
  if (Token == Axes::npos)
    return {};
  if (StringRef Last = StringRef(Output).take_back(2);
      Last == "td" || Last == "dt") {
    // A single token's heads can be split with no transpose.
    bool MaySplit = Sizes && Length::of(*(*Sizes)[Token]).isOne() &&
                    (Rank == 0 || Rank < Output.size());
    std::vector<Axes> All = expandPattern("." + Last.str(), Rank);
    size_t Highest =
        std::max<size_t>({Rank, UsualMaxRank, Output.size()}) + repeats(&Input);
    llvm::erase_if(All, [&](const Axes &Labels) {
      return MaySplit || Labels.size() > Highest;
    });
    return All;
  }
  if (Rank == 0 && repeats(&Input))
    Rank = Output.size() + 1;
  if (!Output.ends_with('d') || Rank < Output.size() ||
      (Rank == Output.size() && Sizes &&
       !Length::of(*Sizes->back()).equals(Length::of(Input, Rank, Rank - 1))))
    return {};
  return {Axes(Output).insert(Token + 1, Rank - Output.size(), BatchAxis)};
}

/// The axis on which an index tensor chooses entries.
static std::optional<unsigned> gatheredAxis(const Value &V, unsigned Rank) {
  if (V.Syntax->Name == "index_select" || V.Syntax->Name == "gather")
    return axisOf(V.input(1), Rank);
  const Node *List =
      V.Kind == Op::Index && V.input(1) ? V.input(1)->Syntax : nullptr;
  for (unsigned Axis = 0; List && Axis < List->Children.size() && Axis < Rank;
       ++Axis)
    if (List->Children[Axis].Type == Node::Tensor)
      return Axis;
  return std::nullopt;
}

/// Several index tensors pick along one new axis, which may come first.
static bool mergesAxes(const Value &V) {
  return V.Kind == Op::Index && V.input(1) &&
         llvm::count_if(V.input(1)->Syntax->Children,
                        std::mem_fn(&Node::mayBeTensor)) > 1;
}

/// A reshape whose number of tokens is not that of some tensor.
static bool mayMergePages(const Value &V, const Axes &Output) {
  if (V.Kind != Op::Reshape || repeats(V.input(0)))
    return false;
  auto Sizes = listOf(V.input(1));
  size_t Token = Output.find('t');
  return !Sizes || Token >= Sizes->size() || (*Sizes)[Token]->Kind != Op::Size;
}

static Step throughMove(const Value &V, Trail T, bool HoldsPast) {
  const Value *Input = V.input(0);
  auto Lose = [&](const char *Why) {
    return Step{
        {{Input, {{}, T.Picks, T.Stage}}}, true, HoldsPast ? Why : nullptr};
  };
  if (mergesAxes(V))
    return Lose(LostAxes);
  unsigned Rank = T.Labels.size();
  // The trail goes on, since the cache may yet show that the rank is another.
  std::optional<unsigned> Gathered = gatheredAxis(V, Rank);
  bool IsPaged = HoldsPast && Gathered &&
                 (T.Stage == Trail::Regrouped ||
                  (T.Stage == Trail::Read && T.Labels[*Gathered] == 't'));
  if (T.Stage == Trail::Read && mayMergePages(V, T.Labels))
    T.Stage = Trail::Regrouped;

  // The functions that give a list of parts.
  bool IsList = V.Syntax->Kind == Node::Library &&
                V.Syntax->Type == Node::Other &&
                (V.Kind == Op::Slice || V.Kind == Op::Select);
  char Pick = IsList ? takePick(T) : AnyEntry;
  std::vector<Axes> Possible = V.Kind == Op::Reshape
                                   ? beforeReshape(V, T.Labels)
                                   : axesBefore(V, T.Labels);
  if (V.Kind == Op::Reshape && Possible.empty())
    return Lose(JoinsHeads);
  Step Back{{}, false, IsPaged ? Paged : nullptr};
  for (Axes &Labels : Possible) {
    std::optional<unsigned> Axis = namedAxis(V, Labels.size());
    bool Regroups =
        Axis && Labels.size() != Rank &&
        (V.Kind == Op::Flatten
             ? isTokenOrChannel(T.Labels[*Axis])
             : V.Kind == Op::Unflatten && isTokenOrChannel(Labels[*Axis]));
    if (Regroups)
      return Lose(V.Kind == Op::Flatten && T.Labels[*Axis] == 't' ? Paged
                                                                  : JoinsHeads);
    bool CutsWrongAxis =
        V.Kind == Op::Slice &&
        llvm::is_contained({"slice", "narrow"}, V.Syntax->Name) &&
        (Axis ? Labels[*Axis] == 'd' : V.input(1)->Kind == Op::Integer);
    bool MakesTokens =
        llvm::is_contained(T.Labels, 't') && !llvm::is_contained(Labels, 't');
    if (CutsWrongAxis || (HoldsPast && MakesTokens) ||
        !llvm::is_contained(Labels, 'd'))
      continue;
    if (llvm::is_contained(T.Labels, 'h') && !llvm::is_contained(Labels, 'h'))
      nameHeadAxis(Labels);
    bool TakesToken = Axis && T.IsOneOfMany && V.Kind == Op::Select;
    std::string Entries = keptEntries(V, Labels.size());
    if (Axis && IsList && V.Kind == Op::Select)
      Entries[*Axis] = Pick;
    for (auto [Label, Entry] : llvm::zip(Labels, Entries))
      Label = Entry == AnyEntry ? Label : Entry;
    if (TakesToken)
      Labels[*Axis] = 't';
    Back.Sources.push_back(
        {Input, {Labels, T.Picks, T.Stage, T.IsOneOfMany && !TakesToken}});
    Back.Fits = true;
  }
  return Back;
}

static bool mentions(const Node &N, const Node &Variable) {
  return (N.Kind == Node::Variable && N.Number == Variable.Number) ||
         llvm::any_of(N.Children, [&](const Node &Part) {
           return mentions(Part, Variable);
         });
}

/// As in `cache.select(2, at + i).copy_(k.select(2, i))`.
static bool sharesIndex(const Value &View, const Value *Source) {
  while (isAlias(Source->Kind) || Source->Kind == Op::Write)
    Source = Source->input(Source->Kind == Op::Write);
  const Node &Index = Source->Syntax->Children.empty()
                          ? *Source->Syntax
                          : Source->Syntax->Children.back();
  return Source->Kind == Op::Select && Source->In == View.In &&
         Index.Kind == Node::Variable &&
         mentions(View.Syntax->Children.back(), Index);
}

static Step throughWrite(const Value &V, Trail T) {
  Step Back;
  T.Stage = Trail::Stored;
  // A view of one token is part of a buffer, which has its own step.
  if (llvm::is_contained(T.Labels, 't'))
    Back.Sources.push_back({V.input(0), T});
  if (const Value *View = V.View; View && isElement(*View)) {
    if (rulesOut(takePick(T), pickOf(*View)))
      return Back;
  } else if (View) {
    for (auto [Wanted, Entry] :
         llvm::zip(T.Labels, keptEntries(*View, T.Labels.size())))
      if (rulesOut(Wanted, Entry))
        return Back;
    if (View->Kind == Op::Reshape || View->Kind == Op::Flatten ||
        View->Kind == Op::Unflatten || mergesAxes(*View))
      return {{}, true, LostAxes};
    std::optional<Axes> Viewed = axesAfter(*View, T.Labels);
    if (!Viewed || !llvm::is_contained(*Viewed, 'd'))
      return {{}, false};
    T.IsOneOfMany |= llvm::is_contained(T.Labels, 't') &&
                     !llvm::is_contained(*Viewed, 't') &&
                     sharesIndex(*View, V.input(1));
    T.Labels = *Viewed;
    std::replace(T.Labels.begin(), T.Labels.end(), UnitAxis, BatchAxis);
  }
  if (V.input(1)->Rank > T.Labels.size())
    return {{}, false};
  // The source is broadcast.
  while (V.input(1)->Rank != 0 && V.input(1)->Rank < T.Labels.size() &&
         !isTokenOrChannel(T.Labels.front()))
    T.Labels.erase(0, 1);
  if (isTensor(V.input(1)->Kind))
    Back.Sources.push_back({V.input(1), T});
  return Back;
}

/// One subscript gives several of the parts, each time with another index.
static bool joinsPages(const Value &Cat) {
  llvm::SmallDenseMap<const Node *, const Value *> Indices;
  llvm::SmallSetVector<const Value *, 16> Reached;
  Reached.insert(&Cat);
  for (size_t I = 0; I < Reached.size() && I < MaxTraced; ++I) {
    const Value &V = *Reached[I];
    if (!V.In || V.In->root() != Cat.In->root() || V.Kind == Op::Write ||
        V.Kind == Op::Stack)
      continue;
    if (V.Kind != Op::Select || !V.input(2) || V.input(2)->Kind == Op::Integer)
      Reached.set_union(tokenSources(V));
    else if (Indices.try_emplace(V.Syntax, V.input(2)).first->second !=
             V.input(2))
      return true;
  }
  return false;
}

Step stepBack(const Value &V, const Trail &T, bool HoldsPast) {
  ValueList Sources = tokenSources(V);
  Step Back;
  Trail Before = T;
  char Pick = AnyEntry;
  if (V.Kind == Op::Tuple) {
    Pick = takePick(Before);
    if (!V.IsOrdered)
      Pick = AnyEntry;
  } else if (isElement(V)) {
    constexpr size_t MaxLists = 4;
    if (Before.Picks.size() < MaxLists)
      Before.Picks += pickOf(V);
  } else if (Sources.empty() || T.isLost()) {
    // Nothing tells the sources apart.
  } else if (V.Rank != 0 && V.Rank != T.Labels.size()) {
    return {{}, false};
  } else if (isMove(V.Kind)) {
    return throughMove(V, T, HoldsPast);
  } else if (V.Kind == Op::Write) {
    return throughWrite(V, T);
  } else if (V.Kind == Op::Concat) {
    if (HoldsPast && joinsPages(V))
      return {{}, true, Paged};
    if (alongTokens(V, {T.Labels}).empty())
      return {{}, false};
    Before.Stage = Trail::Stored;
  } else if (V.Kind == Op::Stack) {
    std::optional<unsigned> Axis =
        isTensor(V.Inputs.back()->Kind)
            ? 0
            : axisOf(V.Inputs.back(), T.Labels.size());
    if (!Axis || T.Labels[*Axis] == 'd')
      return {{}, false};
    if (T.Labels[*Axis] == 't' && HoldsPast)
      return {{}, true, Paged};
    if (V.Syntax->Children[0].Kind == Node::Tuple)
      Pick = T.Labels[*Axis];
    Before.Labels.erase(*Axis, 1);
  } else if (!V.In) {
    Before.Stage = Trail::Stored;
  }
  for (auto [Index, Source] : llvm::enumerate(V.Inputs))
    if (llvm::is_contained(Sources, Source) &&
        !rulesOut(Pick, letterFor(Index)))
      Back.Sources.push_back({Source, Before});
  return Back;
}

} // namespace attnquant
