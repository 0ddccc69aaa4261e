#include "Match/Attention.h"

#include "Base/Known.h"
#include "Match/Equation.h"

#include "llvm/ADT/MapVector.h"

#include <fmt/format.h>

namespace attnquant {

namespace finding {
constexpr FindingKind NearMiss{
    "near-miss", Severity::Remark,
    "if this is attention, name its class with --assume-attention or wrap the "
    "operands by hand; `// attnquant: off` hides this remark"};
constexpr FindingKind ProductCount{
    "product-count", Severity::Warning,
    "move the other products to another class, or wrap the operands by hand"};
} // namespace finding

/// Loops and methods are run more than once; this is what stays the same.
using Occurrence = std::pair<const Node *, unsigned>;
static Occurrence occurrence(const Value *V) {
  return V ? Occurrence{V->Syntax, V->In->Path} : Occurrence{};
}

/// For each pair of products, the way that says most: the one with a softmax,
/// without an obstacle, from the last pass.
static std::vector<Flow> bestFlows(const Graph &G) {
  auto Merit = [](const Flow &F) {
    return std::tuple(F.Softmax != nullptr, !F.Obstacle, !onlyScales(F),
                      F.Context->Id, F.Score ? F.Score->Id : 0);
  };
  llvm::MapVector<std::tuple<Occurrence, Occurrence, unsigned>, Flow> Best;
  for (Flow &F : findFlows(G)) {
    Flow &Kept = Best[{occurrence(F.Score), occurrence(F.Context), F.Side}];
    if (!Kept.Context || Merit(F) > Merit(Kept))
      Kept = std::move(F);
  }
  std::vector<Flow> Flows;
  for (auto &Entry : Best)
    Flows.push_back(std::move(Entry.second));
  return Flows;
}

static Match assignRoles(const Flow &F) {
  Match M{F};
  std::optional<Equation> Score = Equation::of(*F.Score);
  std::optional<Equation> Context = Equation::of(*F.Context);
  if (!Score || !Context) {
    M.Problem = {finding::UnknownLayout, (Score ? F.Context : F.Score)->place(),
                 "attention is not quantized: this product does not have two "
                 "operands with constant axes"};
  } else if (!F.Sum.KeySide) {
    M.Problem = {finding::UnknownLayout, F.Score->place(),
                 "attention is not quantized: the axes of its scores could not "
                 "be followed, so q cannot be told from k"};
  } else {
    unsigned K = known(F.Sum.KeySide), Q = 1 - K, V = 1 - F.Side;
    size_t TokenAxes = std::max<size_t>(1, Score->countOwn(K));
    M.Operands = {
        Use{F.Score, Q,
            F.Sum.HasVectorQuery ? "d" : Score->layout(Q, 'd', 't', TokenAxes)},
        Use{F.Score, K, Score->layout(K, 'd', 't')},
        Use{F.Context, V, Context->layout(V, 't', 'd')}};
  }
  return M;
}

static Match matchCall(const Value &Call) {
  Match M;
  M.Way.Score = M.Way.Context = &Call;
  for (Role R : Roles)
    M.Operands[R] = {&Call, R, Call.Equation};
  return M;
}

/// Where it is not proved, the usual side.
static unsigned keySide(const Flow &F) { return F.Sum.KeySide.value_or(1); }

/// Routers, codebooks and classifiers multiply by weights where attention has
/// keys. A member that nothing here writes may still be a cache, if v is too.
static bool hasFixedKeys(const Flow &F) {
  if (!Equation::of(*F.Score))
    return llvm::count_if(F.Score->Inputs, std::mem_fn(&Value::isActivation)) <
           2;
  // A soft assignment to clusters, which is then summed over the inputs.
  if (F.Sum.Over == Summation::OtherTokens && F.NormalizedSide) {
    const Value *Clusters = F.Score->input(known(F.NormalizedSide));
    while (isMove(Clusters->Kind))
      Clusters = Clusters->input(0);
    if (Clusters->IsWeight ||
        (Clusters->Kind == Op::Input && !Clusters->isActivation()))
      return true;
  }
  const Value &K = *F.Score->input(keySide(F)), &V = F.values();
  // Experts compute their results from the queries, whatever the router holds.
  uint64_t Queries =
      F.Score->input(1 - keySide(F))->Origins & F.Score->In->Given;
  if (Queries && !(Queries & ~V.Origins) &&
      (!F.Score->isGiven(keySide(F)) ||
       (F.Sum.IsPerQuery && !(K.Origins & Queries))))
    return true;
  return K.IsWeight || (!K.isActivation() && (V.isActivation() || V.IsWeight));
}

/// Whether Extra is a position term that is added to the scores of Main, or to
/// its context.
static bool isTermOf(const Flow &Extra, const Flow &Main) {
  if (Extra.Context != Main.Context)
    return Extra.Score == Main.Score && !Extra.values().isActivation() &&
           Main.values().isActivation() &&
           !areExclusive(Extra.Context->When, Main.Context->When);
  if (Extra.Score->Syntax == Main.Score->Syntax ||
      (Extra.IsJoined && Main.IsJoined) ||
      areExclusive(Extra.Score->When, Main.Score->When))
    return false;
  if (multipliesActivations(*Extra.Score) != multipliesActivations(*Main.Score))
    return multipliesActivations(*Main.Score);

  // It shares one operand's origin, and brings something else for the other.
  auto Keys = [](const Flow &F) { return F.Score->input(keySide(F))->Origins; };
  auto Queries = [](const Flow &F) {
    return F.Score->input(1 - keySide(F))->Origins;
  };
  auto Merit = [&](const Flow &F) {
    return std::pair(!(Keys(F) & F.values().Origins), F.Score->Id);
  };
  return (Keys(Extra) == Keys(Main)) != (Queries(Extra) == Queries(Main)) &&
         Merit(Main) < Merit(Extra);
}

static Finding nearMiss(const Flow &F, std::string Why) {
  Finding Miss{finding::NearMiss, F.Context->place(),
               "this resembles attention, but " + std::move(Why)};
  if (F.Score)
    Miss.Notes.push_back({F.Score->place(), "the first product is here"});
  return Miss;
}

static Finding obstruction(const Flow &F) {
  const Node &Call = *F.Obstacle->Syntax;
  bool IsUndefined = F.Obstacle->Kind == Op::External && Call.Callee;
  std::string Name = Call.Name.empty() ? "this call" : "'" + Call.Name + "'";
  return {IsUndefined ? finding::MissingDefinition : finding::UnknownStep,
          F.Obstacle->place(),
          fmt::format("two products that may be attention are not quantized: "
                      "the scores pass through {}, {}",
                      Name,
                      IsUndefined ? "whose definition is not in this run"
                                  : "whose effect is not known"),
          {{F.Score->place(), "the score product is here"},
           {F.Context->place(), "the context product is here"}}};
}

/// Whether all three operands come with the call. What a loader has left in
/// members varies too, but is far more often weights than a cache.
static bool takesGivenOperands(const Flow &F) {
  return F.Score->isGiven(0) && F.Score->isGiven(1) &&
         F.Context->isGiven(1 - F.Side);
}

/// Slot attention normalizes over the queries first, and then over the keys.
static bool sumsWeights(const Flow &F) {
  return !onlyScales(F) &&
         (F.Sum.Over != Summation::OtherTokens || F.IsRenormalized);
}

/// What to say about a flow that is not attention, if anything.
static std::optional<Finding> explainMiss(const Flow &F) {
  if (F.Context->Kind == Op::Sum) {
    if (F.Score && !F.Obstacle && multipliesActivations(*F.Score))
      return nearMiss(F, "the weights are applied by a sum, not by a product");
    return std::nullopt;
  }
  if (F.Softmax && F.Score && onlyScales(F)) {
    if (F.Obstacle || !takesGivenOperands(F))
      return std::nullopt;
    return nearMiss(F, "its weights only scale the operand of this product");
  }
  if (F.Score && F.Softmax && !F.Obstacle)
    return nearMiss(
        F, hasFixedKeys(F)
               ? "its keys are weights or never change"
               : "this product does not sum over the axis of the softmax");
  auto IsLayer = [](const Value *Product) {
    return Product && lookupOp(Product->Syntax->Name).Kind == Op::Linear;
  };
  if (!F.values().isActivation() || (!F.Softmax && IsLayer(F.Score)) ||
      (!(F.Score && F.Softmax) && IsLayer(F.Context)))
    return std::nullopt;
  if (!F.Score)
    return nearMiss(F, "no product was found to make its scores");
  if (!multipliesActivations(*F.Score))
    return std::nullopt;
  if (F.Obstacle && mayHideSoftmax(*F.Obstacle))
    return nearMiss(F, "its operands may be weights, and the call between the "
                       "products is out of sight");
  if (F.Obstacle && !has(F.Obstacle->Kind, trait::Unseen)) {
    if (!F.Softmax)
      return std::nullopt;
    return nearMiss(F, "a layer mixes the scores of different tokens");
  }
  if (F.Softmax || !takesGivenOperands(F))
    return std::nullopt;
  return nearMiss(F, "there is no softmax between the products");
}

/// An unseen function may be the softmax, or may keep the scores intact.
static bool mayBeAttention(const Flow &F) {
  if (!F.Obstacle || F.Context->Kind != Op::Product ||
      !F.values().isActivation() || onlyScales(F))
    return false;
  if (F.Softmax)
    return (has(F.Obstacle->Kind, trait::Unseen) ||
            mayHideSoftmax(*F.Obstacle)) &&
           !hasFixedKeys(F);
  return mayHideSoftmax(*F.Obstacle) && takesGivenOperands(F);
}

/// Version 0.1 asked for no more than this.
static void noteRetired(Flow F, Matches &Result) {
  if (!F.Score || !F.Softmax || F.Obstacle || F.Context->Kind != Op::Product ||
      sinceOf(F) > 0)
    return;
  const Value *Keys = F.Score->input(keySide(F));
  while (isMove(Keys->Kind))
    Keys = Keys->input(0);
  bool WasFixed = Keys->Kind == Op::Weight ||
                  (Keys->Kind != Op::External && !Keys->isActivation() &&
                   F.values().isActivation());
  F.Sum.KeySide = keySide(F);
  if (Match M = assignRoles(F); !WasFixed && !M.Problem)
    Result.Retired.push_back(std::move(M));
}

Matches matchAttention(const Graph &G) {
  Matches Result;
  llvm::MapVector<const Value *, std::vector<Flow>> BySoftmax;
  std::vector<Flow> Flows = bestFlows(G);
  std::set<std::pair<const Value *, unsigned>> Weights;
  for (const Flow &F : Flows)
    if (F.Score && F.Softmax && !F.Obstacle && !onlyScales(F) &&
        multipliesActivations(*F.Score))
      Weights.emplace(F.Context, F.Side);
  llvm::DenseSet<const Value *> AfterSoftmax;
  for (const Flow &F : Flows)
    if (F.Softmax)
      AfterSoftmax.insert(F.Context);
  for (Flow &F : Flows) {
    if (!sumsWeights(F))
      noteRetired(F, Result);
    if (F.Score && F.Softmax && Weights.contains({F.Context, 0}) &&
        Weights.contains({F.Context, 1}))
      Result.Found.push_back(
          {F,
           {},
           Finding{finding::UnknownStep, F.Context->place(),
                   "attention is not quantized: this product multiplies "
                   "weights by other weights, not by values"}});
    else if (F.Score && F.Softmax && !F.Obstacle &&
             F.Context->Kind == Op::Product && sumsWeights(F))
      BySoftmax[F.Softmax].push_back(std::move(F));
    else if (mayBeAttention(F))
      Result.Found.push_back({F, {}, obstruction(F)});
    else if (std::optional<Finding> Miss = explainMiss(F);
             Miss && (F.Softmax || !AfterSoftmax.contains(F.Context)))
      Result.NearMisses.emplace_back(F, *Miss);
  }

  // The first context to use some scores says which operand is k.
  llvm::DenseMap<Occurrence, unsigned> KeySides;
  for (auto &Entry : BySoftmax) {
    for (Flow F : Entry.second) {
      if (llvm::any_of(Entry.second,
                       [&](const Flow &Main) { return isTermOf(F, Main); }))
        continue;
      if (hasFixedKeys(F) || !F.Sum.KeySide)
        noteRetired(F, Result);
      bool TradesRoles = false;
      if (hasFixedKeys(F)) {
        Result.NearMisses.emplace_back(F, known(explainMiss(F)));
        continue;
      }
      if (F.Sum.KeySide) {
        unsigned First =
            KeySides.try_emplace(occurrence(F.Score), *F.Sum.KeySide)
                .first->second;
        TradesRoles = std::exchange(*F.Sum.KeySide, First) != First;
      }
      Result.Found.emplace_back(assignRoles(F)).TradesRoles = TradesRoles;
    }
  }

  llvm::MapVector<Occurrence, const Value *> Calls;
  for (const Value &V : G.Values)
    if (V.Kind == Op::Attention)
      Calls[occurrence(&V)] = &V;
  for (auto &Entry : Calls)
    Result.Found.push_back(matchCall(*Entry.second));
  return Result;
}

/// q (k' v), where the first product sums over tokens.
static Match matchLinearOrder(const Flow &F) {
  Match M = assignRoles(F);
  if (M.Problem)
    return M;
  Equation First = known(Equation::of(*F.Score)),
           Second = known(Equation::of(*F.Context));
  unsigned K = known(F.Sum.KeySide);
  M.Operands = {Use{F.Context, 0, Second.layout(0, 'd', 't')},
                Use{F.Score, K, First.layout(K, 't', 'd')},
                Use{F.Score, 1 - K, First.layout(1 - K, 't', 'd')}};
  return M;
}

std::variant<Match, Finding>
assumeAttention(const Graph &G, llvm::function_ref<bool(const Value &)> IsOwn,
                const Place &Class) {
  llvm::MapVector<Occurrence, const Value *> Products;
  for (const Value &V : G.Values)
    if (V.Kind == Op::Product && IsOwn(V))
      Products[occurrence(&V)] = &V;
  if (Products.size() != 2) {
    Finding Refusal{
        finding::ProductCount, Class,
        fmt::format("--assume-attention needs exactly 2 products or "
                    "1 SDPA call, but this class has {} product{} "
                    "and 0 SDPA calls",
                    Products.size(), Products.size() == 1 ? "" : "s")};
    for (auto &Entry : Products)
      Refusal.Notes.push_back({Entry.second->place(), "a product is here"});
    return Refusal;
  }

  Flow Way;
  Way.Score = Products.front().second;
  Way.Context = Products.back().second;
  for (Flow &F : bestFlows(G))
    if (F.Score && F.Score != F.Context &&
        Products.contains(occurrence(F.Score)) &&
        Products.contains(occurrence(F.Context)))
      Way = std::move(F);
  if (!Way.Sum.KeySide)
    Way.Sum.KeySide = 1 - Way.Side;
  return Way.Side == 1 && !Way.Softmax ? matchLinearOrder(Way)
                                       : assignRoles(Way);
}

} // namespace attnquant
