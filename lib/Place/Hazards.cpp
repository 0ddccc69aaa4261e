#include "Place/Hazards.h"

#include <fmt/format.h>

namespace attnquant {

static bool isInInitializer(const Frame &In, const Node &At) {
  return In.Code->IsConstructor && !In.Closure &&
         At.Offset < In.Code->OpeningBrace.value_or(~0U);
}

static bool runsEarly(const Index &All, const Frame &Callee) {
  const Class *Own = All.classOf(*Callee.Code);
  if (!Own || (Callee.Code->IsConstructor && !Callee.Closure))
    return false;
  bool IsVirtual = false;
  for (const Frame *In = &Callee; In->Caller; In = In->Caller) {
    const Frame &Caller = *In->Caller;
    IsVirtual |= In->Call->IsVirtual;
    if (Caller.Object != Callee.Object || !Caller.Code->IsConstructor ||
        Caller.Closure)
      continue;
    // A base's constructor reaches the derived class through a cast alone.
    const Class *Made = All.classOf(*Caller.Code);
    if (Made == Own ? isInInitializer(Caller, *In->Call)
                    : !IsVirtual && llvm::is_contained(All.bases(*Own), Made))
      return true;
  }
  return false;
}

Hazards::Hazards(const Index &All, const Graph &G) : G(G) {
  for (const Frame &In : G.Frames)
    if (runsEarly(All, In))
      Early.insert(&In.routine());
}

std::optional<Finding> Hazards::check(const Wrap &W) const {
  if (W.IsPresent)
    return std::nullopt;
  if ((Early.contains(&W.In->routine()) && !W.IsStatic) ||
      isInInitializer(*W.In, *W.Call))
    return Finding{
        finding::CannotAttach, W.In->place(*W.Call),
        fmt::format(
            "this is not quantized: a member initializer runs it, or a base's "
            "constructor, before the quantizer for its {} is constructed",
            W.Role)};
  const char *Why =
      W.Written->Hazard ? W.Written->Hazard : G.Hazards.lookup(W.Written);
  if (!Why || W.StatementAt)
    return std::nullopt;
  return Finding{finding::CannotWrap, W.In->place(*W.Call),
                 fmt::format("this is not quantized: a wrap around its {} {}",
                             W.Role, Why)};
}

} // namespace attnquant
