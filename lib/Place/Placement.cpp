#include "Place/Placement.h"

#include "Base/Known.h"
#include "Match/Upstream.h"
#include "Place/Helper.h"

#include "llvm/ADT/SetVector.h"

#include <fmt/format.h>

namespace attnquant {

namespace finding {
constexpr FindingKind MacroBody{
    "macro-body", Severity::Warning,
    "turn the macro into a function, or wrap q, k and v by hand"};
constexpr FindingKind NoOwner{
    "no-owner", Severity::Warning,
    "let the lambda capture `this`, or pass it three TensorQuantizers and wrap "
    "q, k and v by hand"};
} // namespace finding

static llvm::SmallVector<const Frame *> callStack(const Frame *In) {
  llvm::SmallVector<const Frame *> Stack;
  for (; In; In = In->Caller)
    Stack.push_back(In);
  return Stack;
}

const Frame *commonFrame(const Flow &Way) {
  llvm::SmallVector<const Frame *> Others = callStack(Way.Context->In);
  for (const Frame *In : callStack(Way.Score->In))
    if (llvm::is_contained(Others, In))
      return In;
  // Two methods that meet through a member.
  return Others.back();
}

static std::string describe(const Frame &In) {
  return In.Closure ? "the lambda" : "'" + In.Code->Decl.Name + "'";
}

static Finding refuse(FindingKind Kind, Place Where, const std::string &Why) {
  return {Kind, std::move(Where), "attention is not quantized: " + Why};
}

Placer::Chain Placer::follow(const Use &U, Role R) const {
  const Value &Product = *U.Product;
  Chain C;
  C.Stops.push_back({Product.In, Product.Syntax, Product.Written[U.Side],
                     &U.value(), Layout{U.Layout, R == Query}, nullptr});
  for (const Frame *In = Product.In; In->Caller && !C.End; In = In->Caller) {
    TracedArgument Traced =
        traceToArgument(*C.Stops.back().Passed, C.Stops.back().Axes, *In);
    Place Call = In->Caller->place(*In->Call);
    if (!Traced.Argument) {
      C.End =
          refuse(finding::HelperChangesOperand, Call,
                 fmt::format("{} makes its {} by more than a change of layout "
                             "and scale from one argument",
                             describe(*In), roleName(R)));
      if (takesValues(Traced.Change->Kind))
        C.End->Notes.push_back({Traced.Change->place(), "it is changed here"});
    } else if (!Traced.Axes) {
      C.End =
          refuse(finding::UnknownLayout, Call,
                 fmt::format("the axes of {} could not be followed through {}",
                             roleName(R), describe(*In)));
    } else {
      C.Stops.push_back({In->Caller, In->Call, Traced.Argument->Written[0],
                         Traced.Argument->input(0), *Traced.Axes,
                         Traced.Argument});
    }
  }
  return C;
}

Placer::Placer(const Graph &G, llvm::ArrayRef<Match> All) : G(G) {
  for (const Match &M : All) {
    if (M.Problem)
      continue;
    for (Role R : Roles) {
      const Use &U = M.Operands[R];
      OperandRoles.emplace(U.Product->Syntax, U.Side, R);
      Chain &C = Chains[{U.Product, U.Side, R}] = follow(U, R);
      for (const Stop &S : C.Stops)
        PathsInRole[{S.Written, R}].insert(S.In->Path);
    }
  }
}

std::optional<Finding> Placer::objection(const Stop &S, Role R) const {
  auto Refuse = [&](FindingKind Kind, const char *Why) {
    return refuse(Kind, S.In->place(*S.Call),
                  fmt::format(fmt::runtime(Why), roleName(R)));
  };
  if (S.Call->InMacro ||
      (S.Written && S.Written->InMacro && S.Written->Bytes.empty()))
    return Refuse(finding::MacroBody, "its {} is inside a macro's body");
  if (!S.Written || S.Written->Bytes.empty())
    return Refuse(finding::CannotWrap,
                  "its {} is not written here as an expression of type Tensor");
  if (S.Written->Mutable)
    return Refuse(finding::CannotWrap,
                  "its {} is passed by a reference that is not const");
  for (Role Other : Roles)
    if (Other != R && PathsInRole.contains({S.Written, Other}))
      return Refuse(S.Argument ? finding::HelperChangesOperand
                               : finding::CannotWrap,
                    "the expression for its {} has another role too");
  if (PathsInRole.at({S.Written, R}) != G.Runs.find(S.Call)->second)
    return Refuse(finding::CannotWrap,
                  "the expression for its {} also runs outside attention");
  return std::nullopt;
}

std::optional<std::vector<unsigned>> missingCaptures(const Frame *In) {
  std::vector<unsigned> Brackets;
  // A static quantizer needs no capture.
  for (; In->Closure && In->Code->Class; In = In->Maker) {
    if (In->Closure->CapturesThis)
      continue;
    if (In->Escapes || !In->Closure->CaptureEnd)
      return std::nullopt;
    Brackets.push_back(known(In->Closure->CaptureEnd));
  }
  return Brackets;
}

static std::optional<Wrap> wrapText(const Frame &In, const Node &Written,
                                    const Guard *When) {
  std::optional<std::vector<unsigned>> Captures = missingCaptures(&In);
  if (!In.Object || !Captures || Written.Bytes.empty() || Written.InMacro)
    return std::nullopt;
  Wrap W{&In, &Written, &Written, Written.Bytes};
  W.When = When;
  W.Captures = *Captures;
  return W;
}

std::optional<Wrap> wrapExpression(const Frame &In, const Node &Written,
                                   const Guard *When) {
  return Written.Mutable ? std::nullopt : wrapText(In, Written, When);
}

std::optional<Wrap> wrapBefore(const Frame &In, const Node &Statement,
                               const Node &Variable, const Guard *When) {
  llvm::ArrayRef<Token> Before = In.Code->File->tokens({0, Statement.Offset});
  while (Before.back().Kind == Token::Comment)
    Before = Before.drop_back();
  // After `else`, it would take the other statement's place.
  std::optional<Wrap> W = endsStatement(Before.back())
                              ? wrapText(In, Variable, When)
                              : std::nullopt;
  if (W)
    W->StatementAt = Statement.Offset;
  return W;
}

/// Wraps `k` in `k.transpose(-2, -1)`, so that no layout need be given.
static void moveInsideTranspose(Wrap &W, const Node *Written, const Value *V) {
  if (W.Axes.argument() != "...dt")
    return;
  unsigned Rank =
      llvm::is_contained(W.Axes.Pattern, '.') ? 0 : W.Axes.Pattern.size();
  auto IsInline = [&] {
    return V->Syntax == Written && Written->Kind == Node::Library &&
           !lookupOp(Written->Name).isInPlace() && !Written->InMacro &&
           !Written->Children[0].Bytes.empty();
  };
  for (; V->Kind == Op::Copy && IsInline(); V = V->input(0))
    Written = &Written->Children[0];
  if (swapsLastTwo(*V, Rank) && IsInline()) {
    W.Written = &Written->Children[0];
    W.Bytes = W.Written->Bytes;
    W.Axes = {".td"};
  }
}

Wrap describePresent(const Value &Quantizer) {
  const Node &Call = *Quantizer.Syntax;
  // What decode or a KvCache is given is no tensor.
  bool HasTensor = Call.Children.size() > 1 && !Call.Children[1].Bytes.empty();
  const Node &Written = HasTensor ? Call.Children[1] : Call;
  Wrap W{Quantizer.In, &Call, &Written, Written.Bytes};
  if (const Value *Given = Quantizer.input(2);
      Given && Given->Kind == Op::String && !Given->Syntax->Name.empty()) {
    W.Axes.Pattern = Given->Syntax->Name;
    if (size_t Dots = W.Axes.Pattern.find("..."); Dots != std::string::npos)
      W.Axes.Pattern.erase(Dots, 2);
  }
  W.Name = Call.Children[0].Name;
  if (Call.Kind == Node::Cached)
    W.Name = quantizerName(Quantizer).value_or(W.Name);
  W.IsPresent = true;
  return W;
}

std::variant<Wrap, Finding>
Placer::place(const Use &U, Role R, const Value *Owner, bool MayCapture) const {
  if (auto Calls = findQuantizers(U.value(), R); !Calls.empty()) {
    Wrap W = describePresent(*Calls.front());
    W.When = U.Product->When;
    return W;
  }
  const Chain &C = Chains.at({U.Product, U.Side, R});
  std::optional<Finding> Reason;
  for (const Stop &S : C.Stops) {
    if (S.Argument && leaks(*S.Argument, [&](const Value &V, unsigned Side) {
          return hasRole(V, Side, R);
        }))
      return Reason.value_or(
          refuse(finding::HelperChangesOperand, S.In->place(*S.Call),
                 fmt::format("{} uses the argument for {} in another way too",
                             describe(*S.Argument->In), roleName(R))));
    std::optional<std::vector<unsigned>> Captures = missingCaptures(S.In);
    if (!Owner || S.In->Object != Owner || !Captures ||
        (!Captures->empty() && !MayCapture))
      continue;
    if (std::optional<Finding> Objection = objection(S, R)) {
      Reason = Reason.value_or(*Objection);
      continue;
    }
    Wrap W{S.In,   S.Call,          S.Written, S.Written->Bytes,
           S.Axes, U.Product->When, S.Passed};
    W.Captures = *Captures;
    moveInsideTranspose(W, S.Written, S.Passed);
    return W;
  }
  if (Reason || (C.End && Owner))
    return Reason ? *Reason : *C.End;
  return refuse(finding::NoOwner, U.Product->place(),
                describe(*U.Product->In) +
                    " cannot reach an object that could hold its quantizers");
}

/// The objects that could hold the quantizers of the score product and of the
/// context product, the best first.
static llvm::SmallSetVector<std::pair<const Value *, const Value *>, 4>
possibleOwners(const Flow &Way) {
  auto Innermost = [](const Value *V) -> const Value * {
    for (const Frame *In : callStack(V ? V->In : nullptr))
      if (In->Object)
        return In->Object;
    return nullptr;
  };
  std::pair Nearest(Innermost(Way.Score), Innermost(Way.Context));
  llvm::SmallSetVector<std::pair<const Value *, const Value *>, 4> Owners;
  // A submodule that returns weights keeps q and k, as it does if it applies
  // them too. One that only multiplies may serve any purpose.
  if (Nearest.first == Innermost(Way.Softmax) &&
      llvm::any_of(callStack(Way.Score->In), [&](const Frame *In) {
        return In->Object == Nearest.second;
      }))
    Owners.insert(Nearest);
  for (const Frame *In : callStack(Way.Score->In))
    for (const Frame *Other : callStack(Way.Context->In))
      if (In->Object && In->Object == Other->Object)
        Owners.insert({In->Object, In->Object});
  Owners.insert(Nearest);
  return Owners;
}

std::variant<Wraps, Finding> Placer::place(const Match &M) const {
  if (M.Problem)
    return *M.Problem;
  std::optional<Finding> Reason;
  for (auto [OfScore, OfContext] : possibleOwners(M.Way)) {
    // A lambda's captures change only if its arguments cannot be wrapped.
    for (bool MayCapture : {false, true}) {
      Wraps All(Roles.size());
      std::optional<Finding> Failure;
      for (Role R : Roles) {
        const Use &U = M.Operands[R];
        std::variant<Wrap, Finding> One = place(
            U, R, U.Product == M.Way.Score ? OfScore : OfContext, MayCapture);
        if (auto *W = std::get_if<Wrap>(&One))
          All[R] = std::move(*W);
        else if (!Failure)
          Failure = std::get<Finding>(One);
        All[R].Role = roleName(R);
        All[R].Needs.Name = memberName(R);
      }
      if (!Failure)
        return All;
      Reason = Failure;
    }
  }
  return known(Reason);
}

} // namespace attnquant
