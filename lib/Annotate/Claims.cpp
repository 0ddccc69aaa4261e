#include "Annotate/Claims.h"

#include "Match/Cache.h"
#include "Place/Placement.h"

namespace attnquant {

void Claims::add(const Value &Context) {
  for (const Frame *In = Context.In; !In->Object; In = In->Caller)
    add(*In->Code, Context);
}

void Claims::addFromFunction(const Graph &G, bool AtCache) {
  if (llvm::none_of(G.Values, [](const Value &V) {
        return attnquant::contains(AttentionOps, V.Kind) && !V.In->Object;
      }))
    return;
  Matches Attention = matchAttention(G);
  for (const Flow &Way : llvm::make_first_range(Attention.NearMisses))
    if (Way.Score &&
        llvm::any_of(Way.Score->Inputs, std::mem_fn(&Value::IsWeight)) &&
        Way.Softmax)
      add(*Way.Context);

  Placer Places(G, Attention.Found);
  Storage Left(G);
  auto IsInRoot = [&](const Wrap &W) {
    return W.In->Object == G.Frames.front().Object;
  };
  for (const Match &M : Attention.Found) {
    std::variant<Wraps, Finding> Placed = Places.place(M);
    const Wraps *Operands = std::get_if<Wraps>(&Placed);
    if (!Operands)
      continue;
    if (llvm::any_of(
            *Operands,
            [&](const Wrap &W) { return W.IsPresent && IsInRoot(W); }) ||
        (AtCache && llvm::all_of(*Operands, IsInRoot) &&
         CacheFlow(Left, &M.Operands[Role::Key].value()).hasCache()))
      add(*M.Way.Context);
  }
}

} // namespace attnquant
