#include "Match/Routes.h"

#include "Match/Steps.h"

using llvm::ArrayRef;

namespace attnquant {
namespace {

/// Follows the operands, on the supposition that they have one rank.
class Tracer {
public:
  Tracer(const Storage &Left, const CacheFlow &Flow) : Left(Left), Flow(Flow) {}

  void run(const Use &Operand, const Axes &Labels);

  std::map<const Value *, std::set<Trail>, IsEarlier> Reached;
  std::set<std::pair<const Value *, const Value *>> Edges;
  ValueSet Kept;
  /// The code fails at this rank, or joins other things than tokens there.
  const Value *Misfit = nullptr;
  /// It fits, but the tokens cannot be followed.
  std::optional<Doubt> Problem;

private:
  void add(const Value *From, const Value &To, const Trail &T);
  void drain();

  const Storage &Left;
  const CacheFlow &Flow;
  std::vector<std::pair<const Value *, Trail>> Pending;
  /// Whether some layout gets past a value.
  std::map<const Value *, bool, IsEarlier> Passes;
};

void Tracer::add(const Value *From, const Value &To, const Trail &T) {
  if (From)
    Edges.emplace(From, &To);
  if (Reached[&To].insert(T).second)
    Pending.emplace_back(&To, T);
}

void Tracer::drain() {
  while (!Pending.empty()) {
    auto [V, T] = Pending.back();
    Pending.pop_back();
    for (const Value *Earlier : Left.keptIn(*V)) {
      Kept.insert(Earlier);
      add(nullptr, *Earlier, {T.Labels, T.Picks, Trail::Stored});
    }
    Step Back = stepBack(*V, T, Flow.holdsPast(*V));
    if (Back.Obstacle && !Problem)
      Problem = {Back.Obstacle, V};
    Passes[V] |= Back.Fits;
    for (const auto &[Source, Before] : Back.Sources)
      add(V, *Source, Before);
  }
}

void Tracer::run(const Use &Operand, const Axes &Labels) {
  add(nullptr, Operand.value(), {Labels});
  drain();
  // The new tokens may have any shape before they get the cache's.
  for (auto [V, Fits] : llvm::to_vector(llvm::reverse(Passes)))
    if (!Fits && Flow.holdsPast(*V)) {
      Misfit = Misfit ? Misfit : V;
    } else if (!Fits) {
      add(nullptr, *V, {});
      drain();
    }
}

/// As v is, of the fused projection that k comes from.
bool isOtherPart(const Value &V, const CacheFlow &Flow, const Routes &Found) {
  if ((V.Kind != Op::Slice && V.Kind != Op::Select) ||
      Flow.holdsPast(*V.input(0)))
    return false;
  auto Whole = Found.Stops.find(V.input(0));
  return Whole != Found.Stops.end() &&
         llvm::none_of(Whole->second.Possible, [&](const Axes &Labels) {
           std::optional<unsigned> Axis = axisOf(V.input(1), Labels.size());
           return V.Syntax->Type == Node::Tensor && Axis &&
                  Labels[*Axis] == 't';
         });
}

/// What a call gives back is its next past, so far as it holds these tokens.
void addHandedBack(const Storage &Left, const CacheFlow &Flow, Routes &Found) {
  for (const Frame *Call : Flow.HandingBack)
    for (ValueList Pending = Left.handedBack(*Call), Seen; !Pending.empty();) {
      const Value *V = Pending.pop_back_val();
      if (llvm::is_contained(Seen, V))
        continue;
      Seen.push_back(V);
      if (isAlias(V->Kind) && !Found.Stops.contains(V) &&
          !Flow.holdsPast(*V->input(0)))
        if (auto Same = Found.Stops.find(V->input(0));
            Same != Found.Stops.end()) {
          Routes::Stop &Own = Found.Stops[V];
          Own.Sources.insert(Same->first);
          Own.Possible = Same->second.Possible;
        }
      if (Found.Stops.contains(V))
        Found.Kept.insert(V);
      else if (!isOtherPart(*V, Flow, Found))
        Pending.append(V->Kind == Op::Object ? Left.membersOf(*V)
                       : V->Kind == Op::Tuple || V->Kind == Op::Phi
                           ? V->Inputs
                           : tokenSources(*V));
    }
}

} // namespace

Routes traceRoutes(const Storage &Left, const CacheFlow &Flow,
                   ArrayRef<const Use *> Operands) {
  Routes Found;
  for (const Use *U : Operands) {
    std::optional<Doubt> Misfit;
    bool HasFit = false;
    for (Axes Labels : expandPattern(U->Layout, U->value().Rank)) {
      nameHeadAxis(Labels);
      if (HasFit && Labels.size() > UsualMaxRank)
        break;
      Tracer AtRank(Left, Flow);
      AtRank.run(*U, Labels);
      // Every tensor could be a matrix, so that is no evidence of a problem.
      bool IsUnlikely =
          Labels.size() == 2 && U->value().Rank == 0 && U->Layout.size() > 2;
      if (AtRank.Misfit || (AtRank.Problem && IsUnlikely)) {
        if (Labels.size() <= UsualMaxRank || !Misfit)
          Misfit = AtRank.Problem.value_or(Doubt{LostAxes, AtRank.Misfit});
        continue;
      }
      HasFit = true;
      if (!Found.Problem)
        Found.Problem = AtRank.Problem;
      Found.Kept.merge(AtRank.Kept);
      for (auto [From, To] : AtRank.Edges)
        Found.Stops[From].Sources.insert(To);
      for (const auto &[V, Trails] : AtRank.Reached) {
        Routes::Stop &Here = Found.Stops[V];
        if (llvm::none_of(Trails, std::mem_fn(&Trail::isLost)))
          for (const Trail &T : Trails)
            if (V->Rank == 0 || V->Rank == T.Labels.size())
              Here.Possible.insert(T.layout());
      }
    }
    if (!HasFit && !Found.Problem)
      Found.Problem = Misfit.value_or(Doubt{LostAxes, &U->value()});
  }
  addHandedBack(Left, Flow, Found);
  return Found;
}

} // namespace attnquant
