// --ops linear and --ops conv: gives each layer, and each functional call, a
// LayerQuantizers in the module that calls it.

#include "Annotate/Annotator.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

#include <fmt/format.h>

using llvm::StringRef;

namespace attnquant {

namespace finding {
constexpr FindingKind LayerInSequential{
    "layer-in-sequential", Severity::Warning,
    "make the layer a member, and call it from the module"};
constexpr FindingKind LayerNotMember{
    "layer-not-member", Severity::Warning,
    "call the layer as a member of a module, or give each layer a "
    "LayerQuantizers by hand"};
} // namespace finding

static bool isOwnMember(const Node &N) {
  return N.Kind == Node::Field && N.Children[0].Kind == Node::This;
}

/// The name that a member is registered under, which is its path in recipes.
static std::string registeredName(const Subject &S, const std::string &Field) {
  std::string Name = Field;
  auto Note = [&](const Node &Target, const Node &Call) {
    if (!isOwnMember(Target) || Target.Name != Field ||
        Call.Kind != Node::Library || !Call.Name.starts_with("register_") ||
        Call.Children.empty())
      return;
    // The name goes into a string literal again, as it is.
    const Node &Text = Call.Children[0];
    if (Text.Kind == Node::String && !Text.Name.empty() &&
        llvm::all_of(Text.Name, [](char C) {
          return llvm::isAlnum(C) || C == '_' || C == '-';
        }))
      Name = Text.Name;
  };
  for (const Class *C : S.All.withBases(*S.Root))
    for (const Function *F : S.All.methods(*C))
      F->forEachNode([&](const Node &N) {
        if (N.Kind == Node::Assign)
          Note(N.Children[0], N.Children[1]);
        else if (N.Children.size() >= 2)
          Note(N.Children[1], N);
      });
  return Name;
}

static Member memberFor(const Subject &S, const std::string &Field,
                        StringRef Form) {
  return {StringRef(Field).rtrim('_').str() + "_quantizers", "LayerQuantizers",
          registeredName(S, Field),
          llvm::StringSwitch<const char *>(Form)
              .Case("linear", "attnquant::Layer::kLinear")
              .Case("conv", "attnquant::Layer::kConv")
              .Default("attnquant::Layer::kConvTranspose")};
}

/// `up(x)` becomes `up_quantizers(up)(x)`.
static std::optional<Wraps> wrapLayer(const Subject &S, const Value &Call,
                                      StringRef Form) {
  const Node &Layer = *Call.Syntax->Layer;
  std::optional<Wrap> W = Wrap{Call.In, &Layer, &Layer, Layer.Bytes};
  if (Call.Syntax->Holder.empty())
    W = isOwnMember(Layer) ? wrapExpression(*Call.In, Layer, nullptr)
                           : std::nullopt;
  if (!W)
    return std::nullopt;
  W->Role = "layer";
  W->Name = Call.Syntax->Holder;
  W->IsPresent = !W->Name.empty();
  if (isOwnMember(Layer))
    W->Needs = memberFor(S, Layer.Name, Form);
  return Wraps{*W};
}

/// The member that a weight is made from: `w`, `w.t()`, `embedding->weight`.
/// Null for an element of a list, which is another tensor each time.
static const Node *weightMember(const Node &N) {
  if (isOwnMember(N))
    return &N;
  if (N.Layer)
    return weightMember(*N.Layer);
  if (N.Kind != Node::Library && N.Kind != Node::Quantize &&
      N.Kind != Node::Call)
    return nullptr;
  for (const Node &Child :
       llvm::drop_begin(N.Children, N.Kind == Node::Quantize))
    if (const Node *Found = weightMember(Child))
      return Found;
  return nullptr;
}

/// Follows a local variable to the expression that it was given.
static const Node *weightMember(const Value &Weight, const Node &Written) {
  if (const Node *Found = weightMember(Written))
    return Found;
  bool IsLocal = Written.Kind == Node::Variable && Weight.Kind != Op::Argument;
  return IsLocal && Weight.In && Weight.In->Object
             ? weightMember(*Weight.Syntax)
             : nullptr;
}

/// The third argument, or the `.bias(b)` among a convolution's options.
static const Node *findBias(const Node &Call) {
  if (Call.Children.size() < 3)
    return nullptr;
  const Node *At = &Call.Children[2];
  if (At->mayBeTensor() || At->Kind == Node::Quantize ||
      (At->Type == Node::OptionalTensor && At->Kind != Node::Tuple))
    return At;
  for (; At->Kind == Node::Library && !At->Children.empty();
       At = &At->Children[0])
    if (At->Name == "bias" && At->Children.size() == 2)
      return &At->Children[1];
  return nullptr;
}

static std::optional<Wraps> wrapFunction(const Subject &S, const Value &Call,
                                         StringRef Form,
                                         const Value *OutputQuantizer) {
  const Node &Syntax = *Call.Syntax;
  if (Syntax.Children.size() < 2)
    return std::nullopt;
  const Value *Weight = Call.input(1);
  const Node *WrittenWeight = &Syntax.Children[1];
  if (WrittenWeight->Kind == Node::Quantize) {
    Weight = Weight->input(0);
    WrittenWeight = &WrittenWeight->Children[1];
  }
  const Node *Field = weightMember(*Weight, *WrittenWeight);
  const Node *Output =
      OutputQuantizer && OutputQuantizer->Syntax->Name == "output"
          ? OutputQuantizer->Syntax
          : &Syntax;
  Wraps All;
  for (auto [Role, Written] : {std::pair{"input", &Syntax.Children[0]},
                               {"weight", &Syntax.Children[1]},
                               {"bias", findBias(Syntax)},
                               {"output", Output}}) {
    if (!Written || Written->Kind == Node::None)
      continue;
    std::optional<Wrap> W;
    if (Written->Kind == Node::Quantize && Written->Name == Role) {
      W = Wrap{Call.In, Written, Written, Written->Children[1].Bytes};
      W->Name = Written->Children[0].Name;
      W->IsPresent = true;
    } else if (Field) {
      W = wrapExpression(*Call.In, *Written, nullptr);
    }
    if (!W)
      return std::nullopt;
    W->Role = Role;
    W->Method = "." + W->Role;
    W->IsResult = Written == Output;
    if (Field)
      W->Needs = memberFor(S, Field->Name, Form);
    All.push_back(std::move(*W));
  }
  return All;
}

/// A layer of this kind that a container was given.
static const Value *findContained(const Value &Container, Op Kind) {
  llvm::SmallSetVector<const Value *, 16> Parts;
  Parts.insert(&Container);
  for (size_t I = 0; I < Parts.size(); ++I) {
    const Node &Syntax = *Parts[I]->Syntax;
    if (Syntax.Kind == Node::Unknown && lookupOp(Syntax.Name).Kind == Kind)
      return Parts[I];
    Parts.insert(Parts[I]->Inputs.begin(), Parts[I]->Inputs.end());
  }
  return nullptr;
}

static void annotateLayers(Subject &S, Op Kind) {
  llvm::DenseMap<const Value *, const Value *> Quantizers =
      quantizersByInput(S.G);
  std::set<const Node *> Seen;
  for (const Value &V : S.G.Values) {
    bool IsContainer = V.Syntax->Kind == Node::Invoke && V.Layer;
    const Value *Contained =
        IsContainer ? findContained(*V.Layer, Kind) : nullptr;
    // A `linear` of two activations has become a product.
    Op Called = V.Kind == Op::Product ? lookupOp(V.Syntax->Name).Kind : V.Kind;
    if ((Called != Kind && !Contained) || !S.owns(V.In) ||
        !Seen.insert(V.Syntax).second)
      continue;
    const std::string &Name = (Contained ? Contained : &V)->Syntax->Name;
    Proposal P{{}, {&V}};
    P.Report.Function = V.In->Code->Decl.Name;
    P.Report.Form = lookupOp(Name).Form;
    P.Report.Score = P.Report.Context = V.place();

    if (Contained) {
      P.Report.Reason = {
          finding::LayerInSequential,
          V.place(),
          fmt::format("the {} in this {} is not quantized: LibTorch calls it",
                      Name, V.Syntax->Name),
          {{Contained->place(), "it is made here"}}};
    } else if (std::optional<Wraps> Operands =
                   V.Syntax->Layer ? wrapLayer(S, V, P.Report.Form)
                                   : wrapFunction(S, V, P.Report.Form,
                                                  Quantizers.lookup(&V))) {
      P.Operands = std::move(*Operands);
    } else {
      P.Report.Reason = {
          finding::LayerNotMember, V.place(),
          fmt::format("this {} is not quantized: its {} is not written here as "
                      "one member of the calling class",
                      Name, V.Syntax->Layer ? "layer" : "weight")};
    }
    S.Sites.push_back(std::move(P));
  }
}

static const Registration
    Linear({.Name = "linear",
            .Concerns = opSet({Op::Linear}),
            .Members = {"_quantizers"},
            .Annotate = [](Subject &S) { annotateLayers(S, Op::Linear); }});
static const Registration Convolution({.Name = "conv",
                                       .Concerns = opSet({Op::Convolution}),
                                       .Members = {"_quantizers"},
                                       .Annotate = [](Subject &S) {
                                         annotateLayers(S, Op::Convolution);
                                       }});

} // namespace attnquant
