#include "Match/Flow.h"

#include "llvm/ADT/SetVector.h"

namespace attnquant {

bool multipliesActivations(const Value &Product) {
  return Product.input(0)->isActivation() && Product.input(1)->isActivation();
}

bool onlyScales(const Flow &F) {
  return F.Sum.Over == Summation::NoTokens ||
         (F.Context->Kind == Op::Product && (F.Scaled & ~F.values().Origins));
}

unsigned sinceOf(const Flow &F) {
  unsigned Since = 0;
  for (const Value *Step : llvm::concat<const Value *const>(
           F.Steps, std::array{F.Score, F.Context})) {
    if (Step->Syntax->Kind == Node::Library)
      Since = std::max(Since, lookupOp(Step->Syntax->Name).Since);
    const Node *At = Step->Syntax;
    for (const Frame *In = Step->In; In && At; At = In->Call, In = In->Caller)
      Since = std::max<unsigned>(Since, At->Since);
  }
  return Since;
}

bool mayHideSoftmax(const Value &Obstacle) {
  const Node &Call = *Obstacle.Syntax;
  if (Obstacle.Kind != Op::Opaque)
    return Obstacle.Kind != Op::Linear && Obstacle.Kind != Op::Convolution;
  // These two of LibTorch's run the user's own code.
  return Call.Kind != Node::Library ||
         llvm::is_contained({"apply", "nn::Functional"}, Call.Name);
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
  uint64_t Scaled = 0;
  Readings Possible = {};
  /// The side whose tokens the softmax ran over, for when the axes are lost.
  std::optional<unsigned> NormalizedSide = {};

  auto identity() const {
    return std::tuple(Score, At, Softmax, !Obstacle, !Scaled);
  }
  bool isOfActivations() const {
    return Score && multipliesActivations(*Score);
  }
};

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
  void noteFeatures(Track &T, const Value &V, unsigned Input) const;
  void moveAxes(Track &T, const Value &V) const;
  const Track *findTrack(const Value &V, const Track &Like) const;
  void record(const Track &T, const Value &V, unsigned Side, Summation Sum);

  std::vector<std::vector<Track>> Tracks;
  std::deque<Step> Steps;
  /// For a softmax or an exp, the sides of the sums that divide its result.
  llvm::DenseMap<const Value *, std::set<std::optional<unsigned>>> Divisors;
  std::vector<Flow> Flows;
};

const Track *Follower::findTrack(const Value &V, const Track &Like) const {
  for (const Track &T : Tracks[V.Id])
    if (T.Score == Like.Score)
      return &T;
  return nullptr;
}

void Follower::moveAxes(Track &T, const Value &V) const {
  if (!T.Score || T.Possible.empty())
    return;
  // `view_as(scores)` or `view(scores.sizes())`.
  const Value *Model = V.Kind == Op::Reshape ? V.input(1) : nullptr;
  if (Model && Model->Kind == Op::Size)
    Model = Model->input(0);
  const Track *Earlier = Model ? findTrack(*Model, T) : nullptr;
  T.Possible = Earlier ? readRestore(T.Possible, Earlier->Possible)
                       : readMove(*T.Score, T.Possible, V);
}

/// The axes of a whole tensor, given those of what was written into its view.
void leaveView(Readings &Possible, const Value &View) {
  if (llvm::is_contained({Op::Reshape, Op::Flatten, Op::Unflatten}, View.Kind))
    Possible.clear();
  if (!has(View.Kind, trait::Permutes))
    return;
  for (Reading &R : std::exchange(Possible, {}))
    for (const Axes &Labels : axesBefore(View, R.Labels))
      Possible.emplace_back(R).Labels = Labels;
}

/// Calls out of sight may add up to a softmax. Past a layer and one more
/// obstacle, nothing is left to say.
bool obstruct(Track &T, const Value &V) {
  T.Possible.clear();
  bool GoesOn = !T.Obstacle || (has(V.Kind, trait::Unseen) &&
                                has(T.Obstacle->Kind, trait::Unseen));
  if (!T.Obstacle || !mayHideSoftmax(*T.Obstacle))
    T.Obstacle = &V;
  return T.isOfActivations() && GoesOn;
}

/// Whether V is features, as opposed to a mask, a gate or a decay.
bool holdsFeatures(const Value &V, bool CountsUnseen) {
  constexpr size_t MaxVisits = 64;
  llvm::SmallSetVector<const Value *, 16> Reached;
  Reached.insert(&V);
  for (size_t I = 0; I < Reached.size() && I < MaxVisits; ++I) {
    const Value &At = *Reached[I];
    if (!At.isActivation() || At.Kind == Op::Gate)
      continue;
    if (has(At.Kind, trait::Pointwise))
      Reached.insert(At.sources().begin(), At.sources().end());
    else if (has(At.Kind, trait::Unseen)
                 ? CountsUnseen
                 : At.Kind != Op::Test && !has(At.Kind, trait::Unmixed))
      return true;
  }
  return false;
}

void Follower::noteFeatures(Track &T, const Value &V, unsigned Input) const {
  bool CountsUnseen = !T.Score->isGiven(0) || !T.Score->isGiven(1);
  for (const Value *Other : V.Inputs)
    if (const Track *Own = findTrack(*Other, T);
        Other != V.input(Input) && !T.Scaled && (!Own || Own->Obstacle) &&
        holdsFeatures(*Other, CountsUnseen))
      T.Scaled = Other->Origins & T.Score->Origins;
}

bool Follower::advanceSoftmax(Track &T, const Value &V) {
  if (T.At != Stage::Scores)
    return true;
  T.At = V.Kind == Op::Softmax ? Stage::Weights : Stage::LogWeights;
  T.Softmax = &V;
  T.NormalizedSide = readSoftmax(T.Possible, V.input(1));
  return true;
}

bool Follower::advanceReduction(Track &T, const Value &V) {
  // Over heads, the scores stay scores.
  auto IsOverHeads = [&](const Reading &G) {
    std::optional<unsigned> Axis = axisOf(V.input(1), G.Labels.size());
    return Axis && G.Labels.size() == 4 && *Axis < 2 &&
           G.Labels[*Axis] == BatchAxis;
  };
  if (!T.IsApplied && T.At != Stage::Exponentials &&
      narrow(T.Possible, IsOverHeads)) {
    moveAxes(T, V);
    return true;
  }
  if (V.Kind != Op::Sum || T.At == Stage::Scores)
    return false;
  if (T.At == Stage::Weights && T.IsApplied)
    record(T, V, 0, {});
  if (T.At != Stage::Total)
    T.NormalizedSide = readSoftmax(T.Possible, V.input(1));
  T.At = Stage::Total;
  return true;
}

/// Whether the track goes on, as it does through a product that mixes heads.
bool Follower::enterProduct(Track &T, const Value &V, unsigned Side) {
  if (T.At == Stage::Total || T.At == Stage::LogWeights)
    return false;
  if (T.isOfActivations() && !V.input(1 - Side)->isActivation())
    if (std::optional<Readings> Mixed = readHeadMix(T.Possible, V, Side)) {
      T.Possible = std::move(*Mixed);
      return true;
    }
  Summation Sum =
      T.Score ? readContext(*T.Score, T.Possible, V, Side) : Summation();
  if (Sum.Over == Summation::Unknown)
    Sum.KeySide = T.NormalizedSide;
  record(T, V, Side, Sum);
  return false;
}

bool Follower::advance(Track &T, const Value &V, unsigned Input) {
  bool Combines =
      V.Kind == Op::Concat ||
      (has(V.Kind, trait::Pointwise) && !isMove(V.Kind) && !isGather(V.Kind));
  if (T.Score && T.Softmax && Combines)
    noteFeatures(T, V, Input);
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
    // In a template, `policy.softmax(scores)` reads like a tensor's method.
    return Input == 0 ? advanceSoftmax(T, V) : Input == 1 && obstruct(T, V);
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
      Divisors[T.Softmax].insert(T.NormalizedSide);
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
            narrow(T.Possible,
                   [&](const Reading &G) {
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
    if (V.View && Input == 1)
      leaveView(T.Possible, *V.View);
    [[fallthrough]];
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
      if (!advance(T, V, Input))
        continue;
      auto Same = llvm::find_if(Here, [&](const Track &Other) {
        return Other.identity() == T.identity();
      });
      if (Same != Here.end()) {
        if (V.Kind == Op::Phi) {
          addReadings(Same->Possible, T.Possible);
          if (Same->NormalizedSide != T.NormalizedSide)
            Same->NormalizedSide.reset();
        }
        continue;
      }
      PassesThrough |= Input < 2;
      T.Last = &Steps.emplace_back(Step{T.Last, &V});
      Here.push_back(std::move(T));
    }
  }

  bool IsContext =
      llvm::any_of(llvm::drop_begin(Flows, FirstFlow), [](const Flow &F) {
        return F.Softmax && F.Score && !onlyScales(F);
      });
  if (V.Kind == Op::Product && !PassesThrough && !IsContext) {
    Here.emplace_back(Track{&V}).Possible = readProduct(V);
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
                      Summation Sum) {
  Flow F{T.Score, T.Softmax, &V,         Side,       Sum, T.NormalizedSide,
         false,   T.Scaled,  T.Obstacle, T.IsJoined, {}};
  for (const Step *S = T.Last; S && F.Steps.size() < MaxSteps; S = S->Previous)
    F.Steps.push_back(S->At);
  std::reverse(F.Steps.begin(), F.Steps.end());
  Flows.push_back(std::move(F));
}

std::vector<Flow> Follower::finish() {
  for (Flow &F : Flows) {
    std::set<std::optional<unsigned>> Sides = Divisors.lookup(F.Softmax);
    F.IsRenormalized =
        Sides.contains(std::nullopt) || Sides.contains(F.Sum.KeySide);
    if (!F.Softmax || F.Softmax->Kind != Op::Exp)
      continue;
    if (Sides.empty()) {
      F.Softmax = nullptr;
    } else if (!F.IsRenormalized && F.Sum.KeySide) {
      F.Sum.Over = Summation::OtherTokens;
      F.NormalizedSide = *Sides.begin();
    }
  }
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
