#include "Match/Upstream.h"

#include "llvm/ADT/SetVector.h"

namespace attnquant {

/// Each question looks at no more values than this, so a run stays linear.
constexpr unsigned MaxVisits = 512;

static bool isScale(const Value &V) {
  // A member of a dependent base has no type yet.
  return has(V.Kind, trait::Plain) || V.IsNumber ||
         (V.Kind == Op::Input && !V.isActivation() &&
          V.Syntax->Type == Node::Dependent);
}

const Value *movedInput(const Value &V) {
  if (isMove(V.Kind))
    return V.input(0);
  if ((V.Kind != Op::Multiply && V.Kind != Op::Divide) || V.Inputs.size() != 2)
    return nullptr;
  if (isScale(*V.input(1)))
    return V.input(0);
  return V.Kind == Op::Multiply && isScale(*V.input(0)) ? V.input(1) : nullptr;
}

bool isStorage(const Value &V) {
  const Value *At = &V;
  for (unsigned Visits = 0; isMove(At->Kind) && Visits < MaxVisits; ++Visits)
    At = At->input(0);
  if (At->Kind == Op::Input)
    return At->Syntax->Kind == Node::Field || !At->isActivation();
  return !At->isActivation() && !At->IsWeight;
}

bool isOperandQuantizer(const Value &V) {
  if (V.Kind != Op::Quantize || !V.Syntax->Name.empty())
    return false;
  return !llvm::StringRef(V.Syntax->Children[0].Name)
              .ends_with("context_quantizer");
}

bool isHeldByHelper(const Match &M) {
  const Value *Call =
      M.Problem ? nullptr : findQuantizer(M.Operands[Key].value());
  return Call && !Call->In->Object &&
         Call->In->Code->Quantizers.contains(Call->Syntax->Children[0].Name);
}

std::optional<std::string> quantizerName(const Value &Call) {
  for (const Value *Argument : Call.input(1)->Inputs)
    if (Argument->Kind == Op::String)
      return Argument->Syntax->Name;
  const Node &Written = Call.Syntax->Children[0];
  if (Written.Kind == Node::Field && Written.Name.ends_with("_bmm_quantizer"))
    return Written.Name;
  return std::nullopt;
}

bool hasRole(const Value &Call, Role R) {
  return quantizerName(Call).value_or("").ends_with(memberName(R));
}

using Calls = llvm::SmallVector<const Value *>;

static Calls findQuantizers(const Value *V, Role R, unsigned &Visits) {
  for (; V && ++Visits < MaxVisits; V = movedInput(*V)) {
    if (isOperandQuantizer(*V))
      return {V};
    if (!isGather(V->Kind) && V->Kind != Op::Tuple)
      continue;
    Calls Found;
    for (const Value *Part : llvm::reverse(V->Inputs)) {
      Calls Here = findQuantizers(Part, R, Visits);
      if (V->Kind == Op::Phi) {
        if (Here.empty() && !isStorage(*Part))
          return {};
        llvm::append_range(Found, Here);
      } else if (!Here.empty() && hasRole(*Here.front(), R)) {
        // One quantized part of a cache is enough: the rest was, on its turn.
        return Here;
      } else if (Found.empty()) {
        Found = Here;
      }
    }
    return Found;
  }
  return {};
}

Calls findQuantizers(const Value &V, Role R) {
  unsigned Visits = 0;
  return findQuantizers(&V, R, Visits);
}

const Value *findQuantizer(const Value &V) {
  Calls Found = findQuantizers(V, Key);
  return Found.empty() ? nullptr : Found.front();
}

const Value *findScaleOrRepeat(const Value &V) {
  llvm::SmallSetVector<const Value *, 16> Reached;
  Reached.insert(&V);
  for (size_t I = 0; I < Reached.size() && I < MaxVisits; ++I) {
    const Value &At = *Reached[I];
    const Value *Input = movedInput(At);
    if (Input && (has(At.Kind, trait::Repeats) || !isMove(At.Kind)))
      return &At;
    if (Input)
      Reached.insert(Input);
    else if (At.Kind == Op::Phi &&
             llvm::none_of(At.Inputs, [](const Value *Option) {
               return isStorage(*Option);
             }))
      Reached.insert(At.Inputs.begin(), At.Inputs.end());
  }
  return nullptr;
}

static bool isPointer(const Value *V) {
  return V->Kind == Op::Cast && V->Syntax->Name.ends_with("data_ptr");
}

static size_t countTensors(const Value &Call) {
  return llvm::count_if(Call.Syntax->Children,
                        std::mem_fn(&Node::mayBeTensor)) +
         llvm::count_if(Call.Inputs, isPointer);
}

static bool isUnseenFunction(const Value &Call) {
  const std::shared_ptr<const Declaration> &Callee = Call.Syntax->Callee;
  return Call.Kind == Op::External && !(Callee && Callee->IsModuleMethod);
}

bool looksLikeKernel(const Value &Call) {
  return isUnseenFunction(Call) && isNamedLikeAttention(Call.Syntax->Name) &&
         (countTensors(Call) >= 3 || llvm::any_of(Call.Inputs, isPointer));
}

using Ancestors = llvm::SmallSetVector<const Value *, 16>;

/// Back to the projections: a kernel may do the rotary embedding itself.
static Ancestors ancestors(llvm::ArrayRef<const Value *> From) {
  Ancestors All(From.begin(), From.end());
  for (size_t I = 0; I < All.size() && I < MaxVisits; ++I)
    if ((!takesValues(All[I]->Kind) || has(All[I]->Kind, trait::Pointwise)) &&
        All[I]->Kind != Op::Quantize)
      for (const Value *Source : All[I]->sources())
        if (Source->isActivation())
          All.insert(Source);
  return All;
}

bool isProjectedByHelper(const Value &V) {
  return llvm::any_of(ancestors(&V), [](const Value *At) {
    return takesValues(At->Kind) && !has(At->Kind, trait::Unmixed) && At->In &&
           !At->In->Object;
  });
}

bool bypasses(const Value &Call, const Match &M) {
  bool Replaces = areExclusive(Call.When, M.Way.Context->When);
  bool TakesEnough = countTensors(Call) >= 3 || looksLikeKernel(Call) ||
                     (Replaces && llvm::any_of(Call.Inputs, isPointer));
  if (M.Problem || !isUnseenFunction(Call) || !TakesEnough ||
      !(Replaces || Call.Syntax->mayBeTensor()))
    return false;
  Ancestors Taken = ancestors(Call.Inputs);
  return llvm::all_of(M.Operands, [&](const Use &U) {
    const Value *Quantizer = findQuantizer(U.value());
    return llvm::any_of(ancestors(Quantizer ? Quantizer->input(0) : &U.value()),
                        [&](const Value *V) { return Taken.contains(V); });
  });
}

} // namespace attnquant
