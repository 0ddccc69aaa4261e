// --ops attention-io: adds the scores, the weights and the context to each site
// of --ops attention.

#include "Annotate/Audit.h"
#include "Base/Known.h"
#include "Match/Equation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace attnquant {

namespace finding {
constexpr FindingKind HiddenValue{
    "hidden-value", Severity::Warning,
    "write the attention as two products in a method of the module"};
} // namespace finding

namespace {

class IoWraps {
public:
  explicit IoWraps(const Subject &S);

  void extend(Proposal &P);

private:
  bool isOwnCode(const Value &Product, const Wrap &Operand) const;

  /// Operand is one of the site's wraps for that product.
  void addResult(const Value &Product, const Wrap &Operand,
                 const std::string &Role, std::string Layout);
  void addWeights(const Use &Weights, const Wrap &Operand);

  void add(std::optional<Wrap> W, const Value &Product, std::string Role,
           std::string Name, std::string Layout);

  const Graph &G;
  llvm::DenseMap<const Value *, const Value *> Quantizers;
  /// The paths on which a product makes scores (true) or a context (false).
  std::map<std::pair<const Node *, bool>, std::set<unsigned>> Paths;
  Proposal *Site = nullptr;
  std::vector<std::string> Hidden;
};

IoWraps::IoWraps(const Subject &S)
    : G(S.G), Quantizers(quantizersByInput(S.G)) {
  for (const Match &M : S.Attention.Found) {
    Paths[{M.Way.Score->Syntax, true}].insert(M.Way.Score->In->Path);
    Paths[{M.Way.Context->Syntax, false}].insert(M.Way.Context->In->Path);
  }
}

/// Not a helper, nor a method that multiplies for other purposes too.
bool IoWraps::isOwnCode(const Value &Product, const Wrap &Operand) const {
  bool IsScore = &Product == Site->Attention->Way.Score;
  return Product.In->Object == Operand.In->Object &&
         Paths.at({Product.Syntax, IsScore}) ==
             G.Runs.find(Product.Syntax)->second;
}

void IoWraps::add(std::optional<Wrap> W, const Value &Product, std::string Role,
                  std::string Name, std::string Layout) {
  if (!W)
    return Hidden.push_back(Role == "p" ? "weights" : Role);
  W->When = Product.When;
  W->IsResult = Role != "p";
  W->Role = std::move(Role);
  W->Needs.Name = std::move(Name);
  if (!W->IsPresent)
    W->Axes = {std::move(Layout)};
  Site->Operands.push_back(std::move(*W));
}

void IoWraps::addResult(const Value &Product, const Wrap &Operand,
                        const std::string &Role, std::string Layout) {
  std::optional<Wrap> W;
  const Value *Present = Quantizers.lookup(&Product);
  // `q_bmm_quantizer(context)` belongs to the next site, and `.input` to a
  // layer.
  if (Present && Present->Syntax->Name.empty() &&
      !Present->Syntax->Children[0].Name.ends_with("_bmm_quantizer")) {
    W = describePresent(*Present);
    if (std::optional<Finding> Stale = auditLayout(*Present, {Layout}))
      Site->Findings.push_back(std::move(*Stale));
  } else if (isOwnCode(Product, Operand) &&
             !lookupOp(Product.Syntax->Name).isInPlace())
    W = wrapExpression(*Product.In, *Product.Syntax, Product.When);
  add(W, Product, Role, Role + "_quantizer", std::move(Layout));
}

void IoWraps::addWeights(const Use &Weights, const Wrap &Operand) {
  const Value &Product = *Weights.Product;
  const Value *Source = &Weights.value();
  while (isMove(Source->Kind) && Source->Kind != Op::Quantize)
    Source = Source->input(0);
  std::optional<Wrap> W;
  if (Source->Kind == Op::Quantize)
    W = describePresent(*Source);
  else if (isOwnCode(Product, Operand) && Product.Written[Weights.Side])
    W = wrapExpression(*Product.In, *Product.Written[Weights.Side],
                       Product.When);
  if (Source == &Weights.value() && Source->Kind == Op::Quantize)
    if (std::optional<Finding> Stale = auditLayout(*Source, {Weights.Layout}))
      Site->Findings.push_back(std::move(*Stale));
  add(W, Product, "p", "p_bmm_quantizer", Weights.Layout);
}

void IoWraps::extend(Proposal &P) {
  Site = &P;
  Hidden.clear();
  const Flow &Way = P.Attention->Way;
  const Value &Score = *Way.Score, &Context = *Way.Context;
  // Copies, since the operands grow.
  Wrap Q = P.Operands.front(), V = P.Operands.back();
  if (&Score == &Context) {
    Hidden = {"scores", "weights"};
    addResult(Context, Q, "context", Context.Equation);
  } else {
    Equation First = known(Equation::of(Score)),
             Second = known(Equation::of(Context));
    size_t Tokens = std::max<size_t>(1, First.countOwn(known(Way.Sum.KeySide)));
    addResult(Score, Q, "scores",
              First.resultLayout(1 - known(Way.Sum.KeySide), Tokens));
    addWeights({&Context, Way.Side, Second.layout(Way.Side, 'd', 't', Tokens)},
               V);
    addResult(Context, V, "context", Second.resultLayout(Way.Side, Tokens));
  }
  if (!Hidden.empty())
    P.Findings.push_back(
        {finding::HiddenValue, Score.place(),
         fmt::format("there is no expression in the module to wrap for the {}",
                     fmt::join(Hidden, " and the "))});
}

void annotateAttentionIo(Subject &S) {
  IoWraps Io(S);
  for (Proposal &P : S.Sites)
    // A site that was accepted as the user wrapped it has no known axes.
    if (P.Attention && !P.Operands.empty() &&
        !P.Attention->Operands[Key].Layout.empty())
      Io.extend(P);
}

const Registration AttentionIo(
    {.Name = "attention-io",
     .Needs = "attention",
     .Concerns = opSet({Op::Product, Op::Attention}),
     .Members = {"scores_quantizer", "p_bmm_quantizer", "context_quantizer"},
     .Annotate = annotateAttentionIo});

} // namespace

} // namespace attnquant
