#include "Match/Flow.h"

#include "Match/Equation.h"

#include "llvm/ADT/DenseSet.h"

namespace attnquant {

bool multipliesActivations(const Value &Product) {
  return Product.input(0)->isActivation() && Product.input(1)->isActivation();
}

namespace {

/// A residual stream gathers every earlier product, so only the latest are
/// kept.
constexpr size_t MaxTracks = 24;
constexpr size_t MaxSteps = 32;

enum class Stage {
  Scores,
  LogWeights,
  /// exp(scores), which are weights if their sum divides them or the context.
  Exponentials,
  Weights,
  /// A sum over tokens.
  Total,
};

/// The axes, under one assumption about the rank.
struct Guess {
  Axes Labels;
  char Normalized = BatchAxis;
};

struct Step {
  const Step *Previous;
  const Value *At;
};

/// A product's result, on its way.
struct Track {
  const Value *Score = nullptr;
  Stage At = Stage::Scores;
  const Value *Softmax = nullptr;
  const Value *Obstacle = nullptr;
  bool IsJoined = false;
  bool IsApplied = false;
  const Step *Last = nullptr;
  /// Empty once the axes are lost.
  std::vector<Guess> Guesses = {};
  /// The side whose tokens the softmax ran over, for when they are.
  std::optional<unsigned> NormalizedSide = {};

  auto identity() const { return std::tuple(Score, At, Softmax, !Obstacle); }
  bool isOfActivations() const {
    return Score && multipliesActivations(*Score);
  }
};

/// The one side that has labels here.
std::optional<unsigned> sideOf(llvm::StringRef Labels) {
  bool Left = Labels.contains(SideLabels[0]);
  bool Right = Labels.contains(SideLabels[1]);
  return Left == Right ? std::nullopt : std::optional<unsigned>(Right);
}

bool hasTokens(llvm::StringRef Labels) {
  return Labels.contains(SideLabels[0]) || Labels.contains(SideLabels[1]);
}

/// Keeps the items that pass, unless none does.
template <typename T, typename Test>
bool narrow(std::vector<T> &Items, Test Passes) {
  if (llvm::none_of(Items, Passes))
    return false;
  llvm::erase_if(Items, std::not_fn(Passes));
  return true;
}

class Follower {
public:
  explicit Follower(const Graph &G) : Tracks(G.Values.size()) {}

  void visit(const Value &V);
  std::vector<Flow> finish();

private:
  bool advance(Track &T, const Value &V, unsigned Input);
  bool advanceSoftmax(Track &T, const Value &V);
  bool advanceReduction(Track &T, const Value &V);
  bool enterProduct(Track &T, const Value &V, unsigned Side);
  void record(const Track &T, const Value &V, unsigned Side,
              std::optional<unsigned> KeySide);

  std::vector<std::vector<Track>> Tracks;
  std::deque<Step> Steps;
  llvm::DenseSet<const Value *> NormalizedExps;
  std::vector<Flow> Flows;
};

void moveAxes(Track &T, const Value &V) {
  std::vector<Guess> Moved;
  for (const Guess &Before : T.Guesses)
    if (std::optional<Axes> After = axesAfter(V, Before.Labels))
      Moved.push_back({*After, Before.Normalized});
  T.Guesses = std::move(Moved);
}

/// One unknown step is worth a finding; after two, nothing is left to say.
bool obstruct(Track &T, const Value &V) {
  T.Guesses.clear();
  const Value *Earlier = std::exchange(T.Obstacle, &V);
  return T.isOfActivations() && !Earlier;
}

bool Follower::advanceSoftmax(Track &T, const Value &V) {
  if (T.At != Stage::Scores)
    return true;
  T.At = V.Kind == Op::Softmax ? Stage::Weights : Stage::LogWeights;
  T.Softmax = &V;
  Axes Normalized;
  narrow(T.Guesses, [&](const Guess &G) {
    return axisOf(V.input(1), G.Labels.size()).has_value();
  });
  for (Guess &G : T.Guesses)
    if (std::optional<unsigned> Axis = axisOf(V.input(1), G.Labels.size()))
      Normalized += G.Normalized = G.Labels[*Axis];
  T.NormalizedSide = sideOf(Normalized);
  return true;
}

bool Follower::advanceReduction(Track &T, const Value &V) {
  // Over heads, the scores stay scores.
  auto IsOverHeads = [&](const Guess &G) {
    std::optional<unsigned> Axis = axisOf(V.input(1), G.Labels.size());
    return Axis && G.Labels.size() == 4 && *Axis < 2 &&
           G.Labels[*Axis] == BatchAxis;
  };
  if (!T.IsApplied && T.At != Stage::Exponentials &&
      narrow(T.Guesses, IsOverHeads)) {
    moveAxes(T, V);
    return true;
  }
  if (V.Kind != Op::Sum || T.At == Stage::Scores)
    return false;
  if (T.At == Stage::Weights && T.IsApplied)
    record(T, V, 0, std::nullopt);
  T.At = Stage::Total;
  return true;
}

/// Whether the track goes on, as it does through a product that mixes heads.
bool Follower::enterProduct(Track &T, const Value &V, unsigned Side) {
  if (T.At == Stage::Total || T.At == Stage::LogWeights)
    return false;
  std::vector<std::pair<Equation::Effect, char>> Effects;
  if (std::optional<Equation> E = Equation::of(V))
    for (const Guess &G : T.Guesses)
      if (std::optional<Equation::Effect> Effect = E->apply(Side, G.Labels))
        Effects.emplace_back(*Effect, G.Normalized);

  bool SumsTokens =
      narrow(Effects, [](auto &E) { return hasTokens(E.first.Contracted); });
  bool SumsHeads = !SumsTokens && narrow(Effects, [](auto &E) {
    return llvm::is_contained(E.first.Contracted, BatchAxis);
  });
  if (SumsHeads && T.isOfActivations() && !V.input(1 - Side)->isActivation()) {
    T.Guesses.clear();
    for (auto &[Effect, Normalized] : Effects)
      T.Guesses.push_back({Effect.Result, Normalized});
    return true;
  }

  // Where the rank is open, believe the guesses that make sense.
  narrow(Effects, [](auto &E) { return !hasTokens(E.first.Batched); });
  narrow(Effects, [](auto &E) {
    return llvm::is_contained(E.first.Contracted, E.second);
  });
  Axes Contracted;
  for (auto &E : Effects)
    Contracted += E.first.Contracted;
  record(T, V, Side, SumsTokens ? sideOf(Contracted) : T.NormalizedSide);
  return false;
}

bool Follower::advance(Track &T, const Value &V, unsigned Input) {
  switch (V.Kind) {
  case Op::Product:
    return Input >= 2 || enterProduct(T, V, Input);
  case Op::Attention:
  case Op::StockAttention:
  case Op::Tuple:
  case Op::Object:
    return false;
  case Op::Softmax:
  case Op::LogSoftmax:
  case Op::LogSumExp:
    return Input == 0 && advanceSoftmax(T, V);
  case Op::Exp:
    if (T.At == Stage::Scores) {
      T.At = Stage::Exponentials;
      T.Softmax = &V;
    } else if (T.At == Stage::LogWeights) {
      T.At = Stage::Weights;
    }
    return true;
  case Op::Sum:
  case Op::Reduce:
    return advanceReduction(T, V);
  case Op::Divide:
  case Op::Reciprocal:
    if (T.At == Stage::Total && (Input == 1 || V.Kind == Op::Reciprocal)) {
      NormalizedExps.insert(T.Softmax);
      return false;
    }
    break;
  case Op::Multiply:
    T.IsApplied |= T.At == Stage::Weights && V.Inputs.size() == 2 &&
                   V.input(1 - Input)->isActivation() &&
                   Tracks[V.input(1 - Input)->Id].empty();
    break;
  case Op::Linear:
  case Op::Convolution:
    return (T.isOfActivations() &&
            narrow(T.Guesses,
                   [&](const Guess &G) {
                     return G.Labels.size() == 4 &&
                            G.Labels[V.Kind == Op::Linear ? 3 : 1] == BatchAxis;
                   })) ||
           obstruct(T, V);
  case Op::External:
  case Op::Opaque:
    return obstruct(T, V);
  case Op::Index:
    // Unknown indices pick rows or heads, and keep the keys last.
    if (V.input(1) && V.input(1)->Kind != Op::Tuple)
      return true;
    break;
  case Op::Write:
  case Op::Concat:
  case Op::Stack:
    T.IsJoined = true;
    break;
  default:
    break;
  }
  moveAxes(T, V);
  return true;
}

void Follower::visit(const Value &V) {
  std::vector<Track> &Here = Tracks[V.Id];
  size_t FirstFlow = Flows.size();
  bool PassesThrough = false;
  for (auto [Input, Source] : llvm::enumerate(V.sources())) {
    for (Track T : Tracks[Source->Id]) {
      if (!advance(T, V, Input) || llvm::any_of(Here, [&](const Track &Other) {
            return Other.identity() == T.identity();
          }))
        continue;
      PassesThrough |= Input < 2;
      T.Last = &Steps.emplace_back(Step{T.Last, &V});
      Here.push_back(std::move(T));
    }
  }

  bool IsContext =
      llvm::any_of(llvm::drop_begin(Flows, FirstFlow),
                   [](const Flow &F) { return F.Softmax && F.Score; });
  if (V.Kind == Op::Product && !PassesThrough && !IsContext) {
    Track &New = Here.emplace_back(Track{&V});
    if (std::optional<Equation> E = Equation::of(V))
      for (const Axes &Labels : E->resultAxes(V))
        New.Guesses.push_back({Labels});
  } else if (V.Kind == Op::Softmax && Here.empty()) {
    Here.push_back({nullptr, Stage::Weights, &V});
  }

  if (Here.size() > MaxTracks) {
    llvm::stable_sort(Here, [](const Track &A, const Track &B) {
      return (A.Softmax ? A.Softmax : A.Score)->Id >
             (B.Softmax ? B.Softmax : B.Score)->Id;
    });
    Here.resize(MaxTracks);
  }
}

void Follower::record(const Track &T, const Value &V, unsigned Side,
                      std::optional<unsigned> KeySide) {
  Flow F{T.Score,          T.Softmax,  &V,         Side, KeySide,
         T.NormalizedSide, T.Obstacle, T.IsJoined, {}};
  for (const Step *S = T.Last; S && F.Steps.size() < MaxSteps; S = S->Previous)
    F.Steps.push_back(S->At);
  std::reverse(F.Steps.begin(), F.Steps.end());
  Flows.push_back(std::move(F));
}

std::vector<Flow> Follower::finish() {
  for (Flow &F : Flows)
    if (F.Softmax && F.Softmax->Kind == Op::Exp &&
        !NormalizedExps.contains(F.Softmax))
      F.Softmax = nullptr;
  return std::move(Flows);
}

} // namespace

std::vector<Flow> findFlows(const Graph &G) {
  Follower Follow(G);
  for (const Value &V : G.Values)
    Follow.visit(V);
  return Follow.finish();
}

} // namespace attnquant
