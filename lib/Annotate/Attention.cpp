// --ops attention: wraps q, k and v.

#include "Annotate/Annotator.h"
#include "Annotate/Audit.h"
#include "Annotate/KvCache.h"
#include "Annotate/Stock.h"
#include "Match/Upstream.h"
#include "Place/Describe.h"

namespace attnquant {

static void assumeIfAsked(Subject &S) {
  if (S.Root->Body || !S.Options.IsAssumedAttention(S.Root->QualifiedName) ||
      llvm::any_of(S.Attention.Found,
                   [&](const Match &M) { return S.owns(M.Way) && !M.Problem; }))
    return;
  std::variant<Match, Finding> Assumed = assumeAttention(
      S.G, [&](const Value &V) { return S.owns(V.In); },
      S.Root->File->place(S.Root->Bytes.Begin));
  if (const Match *Found = std::get_if<Match>(&Assumed))
    S.Attention.Found = {*Found};
  else
    S.Findings.push_back(std::get<Finding>(Assumed));
}

static Proposal propose(const Match &M, const Placer &Places) {
  std::variant<Wraps, Finding> Placed = Places.place(M);
  const Wraps *Operands = std::get_if<Wraps>(&Placed);
  Proposal P{describeSite(M, Operands), {M.Way.Score, M.Way.Context}};
  P.Attention = &M;
  if (M.Way.Softmax)
    P.Steps.insert(P.Steps.begin() + 1, M.Way.Softmax);
  if (Operands)
    P.Operands = *Operands;
  else
    P.Report.Reason = std::get<Finding>(Placed);
  P.Since = sinceOf(M.Way);
  return P;
}

/// An arm that a constant rules out has no say in a layout that it shares.
static void followLiveArms(Subject &S) {
  std::map<Wrap::Position, Layout> Live;
  for (bool IsDead : {false, true})
    for (Proposal &P : S.Sites)
      for (Wrap &W : P.Operands)
        if (isDead(W.When) == IsDead && !W.IsPresent) {
          const Layout &First =
              Live.try_emplace(W.position(), W.Axes).first->second;
          if (IsDead)
            W.Axes = First;
        }
}

static void addRetired(Subject &S) {
  if (S.Attention.Retired.empty() || S.Root->Body)
    return;
  std::vector<Match> All = S.Attention.Found;
  llvm::append_range(All, S.Attention.Retired);
  Placer Places(S.G, All);
  for (const Match &M : S.Attention.Retired)
    if (std::variant<Wraps, Finding> Placed = Places.place(M);
        S.owns(M.Way) && std::holds_alternative<Wraps>(Placed))
      S.Retired.push_back(std::get<Wraps>(Placed));
}

static void annotateAttention(Subject &S) {
  S.Attention = matchAttention(S.G);
  assumeIfAsked(S);
  for (Match &M : S.Attention.Found)
    if (std::optional<Match> Accepted = acceptHandWraps(S, M))
      M = std::move(*Accepted);

  // A way around an obstacle, as a fallback beside a custom softmax, is enough.
  auto IsBlocked = [](const Match &M) { return M.Way.Obstacle && M.Problem; };
  std::set<const Node *> Understood;
  for (const Match &M : S.Attention.Found)
    if (!IsBlocked(M))
      Understood.insert(M.Way.Context->Syntax);

  Placer Places(S.G, S.Attention.Found);
  for (const Match &M : S.Attention.Found)
    if (S.owns(M.Way) && !isHeldByHelper(M) &&
        !(IsBlocked(M) && Understood.contains(M.Way.Context->Syntax)))
      S.Sites.push_back(propose(M, Places));
  followLiveArms(S);
  placeKeysAndValues(S, Places);
  for (Proposal &P : S.Sites)
    if (P.Report.Status == SiteStatus::Rewritten)
      llvm::append_range(P.Findings, describeCaveats(*P.Attention, P.Operands));
  auditWraps(S);
  addRetired(S);
  annotateStock(S);
}

static const Registration Attention(
    {.Name = "attention",
     .Concerns = opSet({Op::Product, Op::Attention, Op::StockAttention}),
     .Members = {"q_bmm_quantizer", "k_bmm_quantizer", "v_bmm_quantizer",
                 "_quantizers"},
     .Annotate = annotateAttention});

} // namespace attnquant
