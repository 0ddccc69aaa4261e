#include "Place/Entries.h"

#include "Match/Steps.h"
#include "Match/Upstream.h"

using llvm::ArrayRef;

namespace attnquant {

Consumers::Consumers(const Graph &G) {
  for (const Value &V : G.Values) {
    for (const Value *Source : V.sources())
      ByInput[Source].push_back(&V);
    if (const Node *Expression = isTensor(V.Kind) ? expressionOf(V) : nullptr)
      ByExpression[Expression].push_back(&V);
  }
}

static ValueList operandsOf(ArrayRef<const Use *> Uses) {
  return ValueList(
      llvm::map_range(Uses, [](const Use *U) { return &U->value(); }));
}

CachedOperand::CachedOperand(const Storage &Left, Role R,
                             std::vector<const Use *> Uses)
    : R(R), Uses(std::move(Uses)), Flow(Left, operandsOf(this->Uses)),
      Ways(traceRoutes(Left, Flow, this->Uses)) {}

ValueList CachedOperand::present(bool OverPast) const {
  ValueList Calls;
  for (const Value *V : Flow.All)
    if (isOperandQuantizer(*V) && Flow.holdsPast(*V) == OverPast &&
        (Ways.Stops.contains(V) || (Ways.Problem && hasRole(*V, R))))
      Calls.push_back(V);
  return Calls;
}

ValueSet CachedOperand::behind(const Storage &Left,
                               ArrayRef<const Value *> From) const {
  ValueSet Reached;
  for (ValueList Pending(From); !Pending.empty();) {
    auto At = Ways.Stops.find(Pending.pop_back_val());
    if (At == Ways.Stops.end() || !Reached.insert(At->first).second)
      continue;
    llvm::append_range(Pending, At->second.Sources);
    Pending.append(Left.keptIn(*At->first));
    for (const Value *Returned : Ways.Kept)
      if (isAlias(Returned->Kind) && Returned->input(0) == At->first)
        Pending.push_back(Returned);
  }
  return Reached;
}

namespace {

/// How often the tokens of a value have passed the quantizer, on each way
/// there.
enum Passes : unsigned { Never = 1, Once = 2, Twice = 4 };

/// After such a step, a quantizer would see other heads or another range.
bool changesStatistics(const Value &V) {
  if (!isMove(V.Kind))
    return movedInput(V) != nullptr;
  if (V.Kind == Op::Slice || V.Kind == Op::Index)
    return V.Syntax->Name == "index_select";
  return !isAlias(V.Kind) && !has(V.Kind, trait::Permutes) &&
         !llvm::is_contained({Op::Copy, Op::Cast, Op::Quantize}, V.Kind);
}

class EntryChooser : EntryRequest {
public:
  explicit EntryChooser(const EntryRequest &Asked);

  std::variant<Entries, Doubt> run();

private:
  ArrayRef<const Value *> sources(const Value &V) const {
    return Own.Ways.Stops.at(&V).Sources.getArrayRef();
  }
  /// A call around the past is the wrap at the product, which would go.
  bool isWrapped(const Value &V) const {
    return Chosen.contains(expressionOf(V)) ||
           (isOperandQuantizer(V) && !Own.Flow.holdsPast(V));
  }
  void countPasses();
  /// What reaches it, before any wrap of its own.
  unsigned incoming(const Value &V) const;
  ValueList findEnds() const;
  unsigned changesAtCache() const;
  bool hasTokenAxis(const Value &Call) const;
  std::optional<Doubt> cover(const Value &End);
  std::variant<Wrap, Doubt> wrap(const Value &V) const;
  const Value *findOtherUse(const Value &V) const;

  Entries Chosen;
  /// Tried, but a wrap further up serves its tokens.
  llvm::DenseSet<const Node *> Retired;
  llvm::DenseMap<const Value *, unsigned> Counts;
  /// How many steps have changed a value's statistics since it was made.
  llvm::DenseMap<const Value *, unsigned> Changes;
  /// What is kept, and the operands that have a past.
  ValueList CacheEnds;
};

EntryChooser::EntryChooser(const EntryRequest &Asked)
    : EntryRequest(Asked),
      CacheEnds(Own.Ways.Kept.begin(), Own.Ways.Kept.end()) {
  for (const Use *U : Own.Uses)
    if (const Value &V = U->value(); Own.Flow.holdsPast(V) || !V.In ||
                                     V.In->root() != U->Product->In->root())
      CacheEnds.push_back(&V);
  for (const Value *V : llvm::make_first_range(Own.Ways.Stops)) {
    unsigned Most = 0;
    for (const Value *Source : sources(*V))
      Most = std::max(Most, Changes.lookup(Source));
    Changes[V] = Most + changesStatistics(*V);
  }
}

unsigned EntryChooser::incoming(const Value &V) const {
  if (Own.Flow.Stored.contains(&V))
    return Once;
  if (tokenSources(V).empty())
    return isBlank(V) ? 0U : Never;
  unsigned Seen = 0;
  for (const Value *Source : sources(V))
    Seen |= Counts.lookup(Source);
  return Seen;
}

void EntryChooser::countPasses() {
  for (const Value *V : llvm::make_first_range(Own.Ways.Stops)) {
    unsigned Seen = incoming(*V);
    if (isWrapped(*V))
      Seen = (Seen & Never ? Once : 0U) | (Seen & ~Never ? Twice : 0U);
    Counts[V] = Seen;
  }
}

/// The most on the way to a wrap whose tokens enter the cache.
unsigned EntryChooser::changesAtCache() const {
  unsigned Most = 0;
  llvm::SmallSetVector<const Value *, 16> Reached;
  Reached.set_union(CacheEnds);
  for (size_t I = 0; I < Reached.size(); ++I)
    if (const Value &V = *Reached[I]; isWrapped(V))
      Most = std::max(Most, Changes.lookup(&V));
    else
      Reached.set_union(sources(V));
  return Most;
}

/// The cache's come first. An operand that has no past is left to its wrap at
/// the product, if that would see what the wraps at the cache see.
ValueList EntryChooser::findEnds() const {
  ValueList Ends = CacheEnds;
  unsigned Allowed = changesAtCache();
  for (const Use *U : Own.Uses)
    if (const Value *V = &U->value();
        Counts.lookup(V) != Never || Changes.lookup(V) > Allowed)
      Ends.push_back(V);
  return Ends;
}

/// A use of V's elements other than to store them and attend to them.
const Value *EntryChooser::findOtherUse(const Value &V) const {
  llvm::SmallSetVector<const Value *, 16> Holding;
  Holding.insert(&V);
  for (size_t I = 0; I < Holding.size(); ++I)
    for (const Value *User : Taken.of(*Holding[I])) {
      // Anyone may do as they like with the cache, and with what is kept in a
      // member.
      if (Own.Flow.holdsPast(*User) || !User->In ||
          User->In->root() != V.In->root() || has(User->Kind, trait::Unseen) ||
          has(User->Kind, trait::Container))
        continue;
      if (User->Kind == Op::Product || User->Kind == Op::Attention) {
        for (auto [Side, Operand] : llvm::enumerate(User->Inputs))
          if (Operand == Holding[I] && !AtProducts.hasRole(*User, Side, Own.R))
            return User;
      } else if (llvm::is_contained(tokenSources(*User), Holding[I])) {
        // Where k and v are stacked, the routes tell them apart.
        if (User->Kind != Op::Stack)
          Holding.insert(User);
      } else {
        return User;
      }
    }
  return nullptr;
}

std::variant<Wrap, Doubt> EntryChooser::wrap(const Value &V) const {
  const Node *Written = expressionOf(V);
  if (!Written || frameOf(V).Object != Owner || Own.Flow.holdsPast(V) ||
      isOperandQuantizer(V))
    return Doubt{"the new tokens are no single expression in the module", &V};
  std::set<Axes> Possible;
  for (const Value *Each : Taken.valuesOf(*Written)) {
    auto At = Own.Ways.Stops.find(Each);
    // Each method is run twice, and the routes may know only one of the runs.
    if (At == Own.Ways.Stops.end() && Each->In->Path == V.In->Path &&
        Each->In->root() != V.In->root())
      continue;
    const Value *Use =
        Other.Ways.Stops.contains(Each) || Own.Flow.holdsPast(*Each)
            ? Each
            : findOtherUse(*Each);
    if (Use)
      return Doubt{"the new tokens are also used for something else", Use};
    if (At == Own.Ways.Stops.end())
      continue;
    if (At->second.Possible.empty())
      return Doubt{LostAxes, Each};
    Possible.insert(At->second.Possible.begin(), At->second.Possible.end());
  }
  std::optional<Layout> Axes = summarize(Possible, /*MayBeSingle=*/true);
  if (!Axes)
    return Doubt{LostAxes, &V};

  const Node *Branch =
      V.Kind == Op::Read && !V.Written.empty() ? V.Written[0] : nullptr;
  std::optional<Wrap> W = Branch ? wrapBefore(*V.In, *Branch, *Written, V.When)
                                 : wrapExpression(frameOf(V), *Written, V.When);
  if (!W)
    return Doubt{"the new tokens cannot be wrapped where they are written", &V};
  if (!Branch && (Written->Hazard || G.Hazards.contains(Written)))
    return Doubt{"a wrap around the new tokens would change the program", &V};
  W->Axes = *Axes;
  return *W;
}

/// Wraps the latest expressions before End that hold only tokens which have
/// not passed yet.
std::optional<Doubt> EntryChooser::cover(const Value &End) {
  // With the first objection on the way to each.
  std::map<const Value *, std::optional<Doubt>, IsEarlier> Pending = {
      {&End, std::nullopt}};
  // One quantizer must not see heads here that it does not see there.
  unsigned Allowed =
      llvm::is_contained(CacheEnds, &End) ? ~0U : changesAtCache();
  while (!Pending.empty()) {
    auto Next = Pending.extract(std::prev(Pending.end()));
    const Value &V = *Next.key();
    std::optional<Doubt> &Problem = Next.mapped();
    if (!(Counts.lookup(&V) & Never))
      continue;
    auto IsBlankPart = [&](const Value *Part) {
      return Counts.lookup(Part) == 0;
    };
    bool IsPadded = llvm::any_of(upstream(&V), [&](const Value *Cat) {
      return Cat->Kind == Op::Concat && Own.Ways.Stops.contains(Cat) &&
             llvm::any_of(sources(*Cat), IsBlankPart);
    });
    if (Counts.lookup(&V) == Never && !Own.Flow.holdsPast(V) && !IsPadded &&
        !Retired.contains(expressionOf(V)) && Changes.lookup(&V) <= Allowed) {
      std::variant<Wrap, Doubt> Placed = wrap(V);
      const Wrap *W = std::get_if<Wrap>(&Placed);
      // A statement is the last resort.
      if (W && (!W->StatementAt || sources(V).empty() ||
                !std::holds_alternative<Wrap>(wrap(*sources(V).front())))) {
        Chosen.insert({expressionOf(V), *W});
        continue;
      }
      // Every value inside a helper or a cache class has the first objection.
      if (!W && (!Problem || !expressionOf(*Problem->At) ||
                 frameOf(*Problem->At).Object != Owner))
        Problem = std::get<Doubt>(Placed);
    }
    if (sources(V).empty())
      return Problem.value_or(
          Doubt{"the new tokens are no single expression in the module", &V});
    for (const Value *Source : sources(V))
      Pending.try_emplace(Source, Problem);
  }
  return std::nullopt;
}

/// Version 0.1 wrapped some tokens before their heads were split, and gave some
/// layouts no token axis.
bool EntryChooser::hasTokenAxis(const Value &Call) const {
  const std::set<Axes> &Possible = Own.Ways.Stops.at(&Call).Possible;
  return !Possible.empty() &&
         (llvm::is_contained(describePresent(Call).Axes.Pattern, 't') ||
          llvm::any_of(Possible, [](const Axes &Labels) {
            return !llvm::is_contained(Labels, 't');
          }));
}

std::variant<Entries, Doubt> EntryChooser::run() {
  // Each round wraps more, or gives up a wrap for good, so this ends.
  for (bool IsChanged = true; std::exchange(IsChanged, false);) {
    countPasses();
    for (const Value *V : llvm::make_first_range(Own.Ways.Stops))
      if (const Node *Written = expressionOf(*V);
          (incoming(*V) & ~Never) && Chosen.erase(Written))
        IsChanged = Retired.insert(Written).second;
    if (IsChanged)
      continue;
    for (const Value *End : findEnds()) {
      if (Counts.lookup(End) & Twice)
        return Doubt{"its tokens pass a quantizer twice", End};
      if (!(Counts.lookup(End) & Never))
        continue;
      if (std::optional<Doubt> Problem = cover(*End))
        return *Problem;
      IsChanged = true;
      break;
    }
  }
  unsigned Allowed = changesAtCache();
  for (const Value *Call : Own.present(/*OverPast=*/false))
    if (Changes.lookup(Call) > Allowed)
      return Doubt{"one call sees other heads or another range than the cache",
                   Call};
    else if (!hasTokenAxis(*Call))
      return Doubt{"a call does not have the layout that the product gives",
                   Call};
  return std::move(Chosen);
}

} // namespace

std::variant<Entries, Doubt> chooseEntries(const EntryRequest &Asked) {
  return EntryChooser(Asked).run();
}

} // namespace attnquant
