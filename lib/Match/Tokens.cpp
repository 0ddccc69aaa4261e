#include "Match/Tokens.h"

#include "Graph/Axes.h"
#include "Match/Upstream.h"

using llvm::StringRef;

namespace attnquant {

/// Each question follows no more values than this, so a run stays linear.
constexpr unsigned MaxSteps = 32;

static const Value &beforeMoves(const Value &V) {
  const Value *At = &V;
  for (unsigned Steps = 0; isMove(At->Kind) && Steps < MaxSteps; ++Steps)
    At = At->input(0);
  return *At;
}

static bool isComputed(const Value &V) {
  return takesValues(V.Kind) && !isGather(V.Kind) && !isMove(V.Kind) &&
         !has(V.Kind, trait::Unseen);
}

static bool cutsLastAxis(const Value *View) {
  if (!View || !View->input(1))
    return false;
  if (auto Items = listOf(View->input(1)); View->Kind == Op::Index && Items)
    return Items->size() == 2 &&
           (Items->front()->Syntax->Name == "..." ||
            StringRef(Items->front()->Syntax->Name).ends_with("::Ellipsis"));
  return (View->Kind == Op::Slice || View->Kind == Op::Select) &&
         View->input(1)->Kind == Op::Integer && View->input(1)->Number == -1;
}

/// As in `out.slice(-1, 0, half) = x * cos`, where a result is made in parts.
static bool fillsScratch(const Value &Write) {
  const Value *First = &Write;
  for (unsigned Steps = 0;
       Steps < MaxSteps && beforeMoves(*First->input(0)).Kind == Op::Write;
       ++Steps)
    First = &beforeMoves(*First->input(0));
  const Value &Base = beforeMoves(*First->input(0));
  const Value *Source = First->input(1);
  if (Source->Kind == Op::Write)
    Source = Source->input(1);
  bool CutsChannels =
      cutsLastAxis(First->View) || cutsLastAxis(First->input(0));
  if (Base.Kind == Op::Input)
    return CutsChannels && Base.Syntax->Kind != Node::Field &&
           (Base.Origins & Source->Origins) != 0;
  if (Base.Kind != Op::Factory)
    return isComputed(Base) && Base.isActivation();
  bool IsLikeSource = StringRef(Base.Syntax->Name).ends_with("_like") &&
                      Base.input(0) &&
                      (Base.input(0)->Origins & Source->Origins) != 0 &&
                      isComputed(beforeMoves(*Source));
  return Base.In->root() == First->In->root() && (CutsChannels || IsLikeSource);
}

bool joinsTokens(const Value &V) {
  return V.Kind == Op::Concat || (V.Kind == Op::Write && !fillsScratch(V));
}

ValueList tokenSources(const Value &V) {
  if (V.Kind == Op::Quantize && !isOperandQuantizer(V))
    return {};
  if (const Value *Moved = movedInput(V))
    return {Moved};
  ValueList Parts;
  if (V.Kind == Op::Write ? joinsTokens(V)
                          : isGather(V.Kind) || V.Kind == Op::Tuple)
    llvm::copy_if(V.Inputs, std::back_inserter(Parts), [](const Value *Part) {
      return isTensor(Part->Kind) || Part->Kind == Op::Tuple;
    });
  return Parts;
}

bool isBlank(const Value &V) {
  if (V.Kind == Op::Factory)
    return !StringRef(V.Syntax->Name).starts_with("rand");
  if (!isTensor(V.Kind))
    return tokenSources(V).empty();
  // As `std::vector<Tensor>(layers)`.
  return V.Syntax->Kind == Node::Unknown && !V.Syntax->mayBeTensor() &&
         llvm::all_of(V.Syntax->Children, [](const Node &Size) {
           return Size.Type == Node::Scalar;
         });
}

bool isElement(const Value &V) {
  return V.Kind == Op::Slice && V.Syntax->Kind != Node::Library;
}

const Node *expressionOf(const Value &V) {
  // In `put(project(x))`, the projection is that expression already.
  if (V.Kind == Op::Argument)
    return expressionOf(*V.input(0)) == V.Written[0] ? nullptr : V.Written[0];
  const Node &N = *V.Syntax;
  // A member is made once, but read by many expressions.
  if (V.Kind == Op::Phi || V.Kind == Op::Write || !N.mayBeTensor() ||
      (V.Kind == Op::Input && N.Kind == Node::Field))
    return nullptr;
  return V.Kind != Op::Read && N.Kind == Node::Library &&
                 lookupOp(N.Name).isInPlace()
             ? nullptr
             : &N;
}

const Frame &frameOf(const Value &V) {
  return V.Kind == Op::Argument ? *V.In->Caller : *V.In;
}

} // namespace attnquant
