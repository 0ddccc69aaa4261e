#include "Annotate/Stock.h"

#include <fmt/format.h>

namespace attnquant {

namespace finding {
constexpr FindingKind StockModule{
    "stock-module", Severity::Warning,
    "pass the module through an attnquant::StockQuantizers by hand, where it "
    "is called"};
} // namespace finding

Site describeStock(const Function &In, const Node &At) {
  Site Report;
  Report.Function = In.Decl.Name;
  Report.Form = "stock";
  Report.Score = Report.Context = In.File->place(At.Offset);
  return Report;
}

Finding refuseStock(Place Where, const std::string &Why) {
  return {finding::StockModule, std::move(Where),
          "LibTorch's own attention is not quantized: " + Why};
}

/// Whether a module is a member of `this`, or an element or a part of one, and
/// not of some other module.
static bool isOwnModule(const Index &All, const Function &F, const Node &N,
                        unsigned Depth = 0) {
  constexpr unsigned MaxDepth = 16;
  auto IsOwn = [&](const Node &Part) {
    return Depth < MaxDepth && isOwnModule(All, F, Part, Depth + 1);
  };
  if (N.Kind == Node::Variable) {
    const Node *Source = nullptr;
    F.forEachNode([&](const Node &Each) {
      if ((Each.Kind == Node::Declare || Each.Kind == Node::Alias) &&
          Each.Number == N.Number)
        Source = &Each.Children[0];
    });
    return Source && IsOwn(*Source);
  }
  if (N.Children.empty() || N.Callee)
    return false;
  if (N.Kind == Node::Field &&
      (N.Children[0].Kind == Node::This ||
       llvm::any_of(All.Code.Classes, [&](const auto &Each) {
         return Each.second.IsModule && Each.second.QualifiedName == N.Holder;
       })))
    return N.Children[0].Kind == Node::This;
  return IsOwn(N.Children[0]);
}

/// `encoder(x)` becomes `stock_quantizers(encoder, *this)(x)`.
static std::optional<Wrap> wrapModule(const Subject &S, const Value &Call) {
  const Node &Syntax = *Call.Syntax;
  const Node &Module = Syntax.Layer ? *Syntax.Layer : Syntax.Children[0];
  const Function &F = *Call.In->Code;
  Wrap W{Call.In, &Syntax, &Module, Module.Bytes};
  W.Role = "module";
  W.Name = Syntax.Holder;
  W.IsPresent = !W.Name.empty();
  if (Module.Kind == Node::This && Module.Bytes.empty())
    W.Bytes = {Module.Offset, Module.Offset};
  if (!W.IsPresent && (Syntax.InMacro || W.Bytes.Begin == 0))
    return std::nullopt;

  // Only a member can tell which modules are wrapped, and follow a clone.
  std::optional<std::vector<unsigned>> Captures = missingCaptures(Call.In);
  W.IsStatic = W.IsPresent
                   ? F.Quantizers.contains(W.Name)
                   : !S.Root->IsModule || !Captures || S.Root->ExtendsLayer ||
                         (S.Root->IsCloneable && !S.Root->Reset) ||
                         !isOwnModule(S.All, F, Module);
  if (!W.IsStatic && Captures) {
    W.Captures = *Captures;
    W.PassesThis = true;
  }
  const char *Name =
      W.IsStatic && F.Class ? "local_stock_quantizers" : "stock_quantizers";
  W.Needs = {Name, "StockQuantizers", Name};
  return W;
}

/// Its options become `mha_quantizers(options)`.
static std::optional<Wrap> wrapOptions(const Subject &S, const Value &Call) {
  const Node &Options = Call.Syntax->Children.back();
  std::optional<Wrap> W = wrapExpression(*Call.In, Options, Call.When);
  if (!W || Call.In->Code->File->text(Options.Bytes).starts_with("{"))
    return std::nullopt;
  W->Role = "options";
  W->IsStatic = S.Root->ExtendsLayer;
  W->Needs = {"mha_quantizers", "MhaQuantizers"};
  if ((W->IsPresent = Options.Kind == Node::Quantize))
    W->Name = Options.Children[0].Name;
  return W;
}

void annotateStock(Subject &S) {
  llvm::DenseSet<const Node *> Seen;
  for (const Value &V : S.G.Values) {
    const Node &Call = *V.Syntax;
    if (!S.All.Stock.Calls.contains(&Call) || !V.In->Object || !S.owns(V.In) ||
        !Seen.insert(&Call).second)
      continue;
    Proposal &P =
        S.Sites.emplace_back(Proposal{describeStock(*V.In->Code, Call), {&V}});
    bool IsModule = Call.Name.starts_with("nn::");
    if (!IsModule && (Call.Name != "multi_head_attention_forward" ||
                      Call.Children.size() != 4))
      P.Report.Reason = refuseStock(
          V.place(), fmt::format("this form of {} has no wrap", Call.Name));
    else if (std::optional<Wrap> W =
                 IsModule ? wrapModule(S, V) : wrapOptions(S, V))
      P.Operands = {*W};
    else
      P.Report.Reason = refuseStock(
          V.place(), fmt::format("this call of {} cannot be wrapped: it has "
                                 "braced options, or is in a macro's body",
                                 Call.Name));
  }
}

} // namespace attnquant
