// --ops attention: wraps q, k and v.

#include "Annotate/Annotator.h"
#include "Annotate/KvCache.h"
#include "Place/Describe.h"

namespace attnquant {

static void assumeIfAsked(Subject &S) {
  if (!S.Root || !S.Options.IsAssumedAttention(S.Root->QualifiedName) ||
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
  if (P.Report.Status == SiteStatus::Rewritten)
    P.Findings = describeCaveats(M, P.Operands);
  return P;
}

static void annotateAttention(Subject &S) {
  S.Attention = matchAttention(S.G);
  assumeIfAsked(S);

  // A way around an obstacle, as a fallback beside a custom softmax, is enough.
  auto IsBlocked = [](const Match &M) { return M.Way.Obstacle && M.Problem; };
  std::set<const Node *> Understood;
  for (const Match &M : S.Attention.Found)
    if (!IsBlocked(M))
      Understood.insert(M.Way.Context->Syntax);

  Placer Places(S.G, S.Attention.Found);
  for (const Match &M : S.Attention.Found)
    if (S.owns(M.Way) &&
        !(IsBlocked(M) && Understood.contains(M.Way.Context->Syntax)))
      S.Sites.push_back(propose(M, Places));
  placeKeysAndValues(S, Places);
}

static const Registration Attention(
    {.Name = "attention",
     .Concerns = opSet({Op::Product, Op::Attention}),
     .Members = {"q_bmm_quantizer", "k_bmm_quantizer", "v_bmm_quantizer"},
     .Annotate = annotateAttention});

} // namespace attnquant
