// The interpreter's LibTorch calls and built-in operators.

#include "Graph/Axes.h"
#include "Graph/Interpreter.h"

#include "llvm/ADT/StringExtras.h"

using llvm::ArrayRef;

namespace attnquant {

Interpreter::Values
Interpreter::flatten(ArrayRef<const Value *> Arguments) const {
  Values Flat;
  for (const Value *Argument : Arguments)
    for (const Value *V :
         Argument->Kind == Op::Tuple ? Argument->sources() : ArrayRef(Argument))
      Flat.push_back(contents(V));
  return Flat;
}

/// Without spaces, with '.' for the ellipsis, and with the result spelled out.
static std::string canonicalEquation(llvm::StringRef Written) {
  std::string Equation;
  for (char C : Written)
    if (C != ' ' && !(C == '.' && Equation.ends_with('.')))
      Equation += C;
  if (Equation.find("->") != std::string::npos)
    return Equation;
  std::string Result;
  for (char C : Equation)
    if (C == '.' ? !Result.starts_with('.')
                 : llvm::isAlpha(C) && llvm::count(Equation, C) == 1)
      Result.insert(llvm::upper_bound(Result, C), C);
  return Equation + "->" + Result;
}

const Value *Interpreter::makeProduct(const Node &N, const OpInfo &Info,
                                      ArrayRef<Node> Written,
                                      ArrayRef<const Value *> Arguments) {
  G.Runs[&N].insert(Here.In->Path);
  std::string Equation = Info.Axes.str();
  size_t Count = Info.Kind == Op::Attention ? 3 : 2;
  Values Operands;
  // einsum has a list of operands after its equation, and multi_dot only that.
  size_t List = Equation.empty();
  if ((List || Info.Form == "multi_dot") && Arguments.size() > List) {
    Operands = flatten(Arguments[List]);
    if (Operands.size() != Count)
      Equation.clear();
    else if (Arguments[0]->Kind == Op::String)
      Equation = canonicalEquation(Arguments[0]->Syntax->Name);
    Written = Written[List].Kind == Node::Tuple
                  ? ArrayRef(Written[List].Children)
                  : ArrayRef<Node>();
  } else if (Arguments.size() > Info.Addends) {
    // A parameter pack stands for all the rest.
    for (size_t I = 0; I < Count; ++I)
      Operands.push_back(
          Arguments[std::min(Info.Addends + I, Arguments.size() - 1)]);
    llvm::append_range(Operands, Arguments.take_front(Info.Addends));
    Written = Written.drop_front(Info.Addends);
  }
  if (Operands.size() < Count)
    return make(Op::Opaque, N, flatten(Arguments));

  // matmul takes vectors too.
  if (Info.Form == "matmul" && Operands[1]->Rank == 1)
    Equation = ".lc,c->.l";
  else if (Info.Form == "linear" && Operands[0]->Rank == 1)
    Equation = "c,rc->r";
  else if (Info.Form == "matmul" && Operands[0]->Rank == 1)
    Equation = "c,.cr->.r";

  Value *Product = make(Info.Kind, N, Operands);
  Product->Equation = Equation;
  Product->Rank = inferRank(*Product);
  for (size_t I = 0; I < Count; ++I)
    Product->Written.push_back(I < Written.size() ? &Written[I] : nullptr);
  return Product;
}

const Value *Interpreter::makeWrite(const Node &N, ArrayRef<Node> Written,
                                    ArrayRef<const Value *> Arguments) {
  // The indices, if they are a tensor, come before the values.
  size_t Source = Arguments.size() - 1;
  while (Source > 0 && !Written[Source].mayBeTensor())
    --Source;
  if (Source == 0)
    return make(Op::Elementwise, N, Arguments.front());
  const Value *Values = read(Written[Source], Arguments[Source]);
  const Value *View = Arguments[1]->Kind == Op::Tuple
                          ? make(Op::Index, N, Arguments.take_front(2))
                          : nullptr;
  Value *Write = make(Op::Write, N, {Arguments[0], Values});
  Write->View = View;
  return Write;
}

const Value *Interpreter::runLibrary(const Node &N) {
  OpInfo Info = lookupOp(N.Name);
  Values Handles = runAll(N.Children);
  size_t Before = Info.Target == OpInfo::First,
         After = Info.Target == OpInfo::Last;
  if (Handles.size() <= Before + After &&
      (takesValues(Info.Kind) || Info.isInPlace()))
    return callUnseen(Op::Opaque, N, Handles);
  ArrayRef<Node> Written =
      ArrayRef(N.Children).drop_front(Before).drop_back(After);
  Values Arguments;
  for (const Value *Handle :
       ArrayRef(Handles).drop_front(Before).drop_back(After))
    Arguments.push_back(contents(Handle));

  // `linear(q, k)` is a product like any other. What is stored, and has a bias,
  // is a layer.
  bool HasBias = Arguments.size() > 2 && Written[2].Type == Node::Tensor;
  if (Info.mayBe(opSet({Op::Product})) && Arguments.size() > 1 &&
      (Arguments[1]->Origins & (HasBias ? Here.In->Given : ~uint64_t{0})))
    Info.Kind = Op::Product;

  const Value *Result = nullptr;
  switch (Info.Kind) {
  case Op::Product:
  case Op::Attention:
    noteRebinding(N.Children, Handles);
    Result = makeProduct(N, Info, Written, Arguments);
    break;
  case Op::Size:
  case Op::Rank: {
    // A list has a size too.
    if (Arguments.empty() || !isTensor(Arguments[0]->Kind))
      return make(Op::Scalar, N);
    Value *Measure = make(Info.Kind, N, Arguments[0]);
    if (Arguments.size() > 1 && Arguments[1]->Kind == Op::Integer)
      Measure->Axis = Arguments[1]->Number;
    return Measure;
  }
  case Op::Object:
    return Handles.back();
  case Op::Weight:
    // register_parameter(name, tensor) also registers the tensor it is given.
    Result = make(Op::Weight, N);
    if (N.Children.size() > 1 && !Handles.empty())
      for (const Value *Handle : Handles)
        if (Handle->Kind == Op::Factory)
          mutate(Handle, Result, N);
    break;
  case Op::Concat:
  case Op::Stack: {
    Values Parts = flatten(Arguments);
    if (Written[0].Kind == Node::Tuple)
      for (auto [Part, Expression] : llvm::zip(Parts, Written[0].Children))
        Part = read(Expression, Part);
    Result = make(Info.Kind, N, Parts);
    break;
  }
  case Op::Write:
    Result = makeWrite(N, Written, Arguments);
    break;
  case Op::Reduce: {
    bool IsPairwise = Arguments.size() == 2 && isTensor(Arguments[1]->Kind) &&
                      Written[1].mayBeTensor();
    Result = make(IsPairwise ? Op::Elementwise : Op::Reduce, N, Arguments);
    break;
  }
  case Op::Opaque:
    Result = callUnseen(Op::Opaque, N, Arguments);
    break;
  default:
    // A parameter of unknown type is a number if the call says so.
    for (auto [Argument, Child] : llvm::zip(Arguments, Written))
      if (Child.Type == Node::Scalar && isTensor(Argument->Kind))
        Argument = make(Op::Scalar, Child);
    if (Info.Kind == Op::Softmax && N.Layer)
      llvm::append_range(Arguments, layerAxis(*run(*N.Layer)));
    Result = make(Info.Kind, N, Arguments);
  }

  if (Info.isInPlace()) {
    const Value *Target = After ? Handles.back() : Handles.front();
    mutate(Target, Result, N);
    return Target;
  }
  if (has(Info.Kind, trait::View))
    Viewed[Result] = Handles[0];
  return Result;
}

const Value *Interpreter::runQuantizer(const Node &N) {
  Values Parts = runAll(N.Children);
  if (N.Kind == Node::Quantize) {
    std::swap(Parts[0], Parts[1]);
    Parts[0] = contents(Parts[0]);
    return make(Op::Quantize, N, Parts);
  }
  // A KvCache was made from the quantizers of its keys and its values.
  Value *Tokens = make(Op::Input, N);
  Tokens->Origins = uint64_t{1} << ExternalOrigin;
  const Value *Quantizer = Parts[0]->Syntax->Kind == Node::Unknown
                               ? Parts[0]->input(N.Number)
                               : nullptr;
  return make(Op::Quantize, N,
              {Tokens, Quantizer ? Quantizer : make(Op::Undefined, N)});
}

const Value *Interpreter::runOperator(const Node &N) {
  Values Operands = runAll(N.Children);
  const Value *Left = Operands.front(), *Right = Operands.back();
  if (N.Name == "!")
    return make(Op::Not, N, Left);

  if (Left->IsLiteral && N.Children.back().Kind == Node::Integer &&
      (N.Name == "==" || N.Name == "!=")) {
    Value *Flag =
        makeInteger(N, (Left->Number == Right->Number) == (N.Name == "=="));
    Flag->IsLiteral = true;
    return Flag;
  }

  // Enough arithmetic for axes such as `-dim` and `k.dim() - 2`.
  constexpr int64_t MaxAxis = 64;
  bool IsAxis = Left->Kind == Op::Integer || Left->Kind == Op::Rank;
  if (!IsAxis || Right->Kind != Op::Integer ||
      (N.Name != "+" && N.Name != "-") ||
      std::max(Left->Number, Right->Number) > MaxAxis ||
      std::min(Left->Number, Right->Number) < -MaxAxis)
    return make(Op::Scalar, N);
  Value *Sum = make(Left->Kind, N, Left->Inputs);
  Sum->Number = (Operands.size() == 2 ? Left->Number : 0) +
                (N.Name == "+" ? Right->Number : -Right->Number);
  return Sum;
}

} // namespace attnquant
