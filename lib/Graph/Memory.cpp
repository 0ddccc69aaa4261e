// The interpreter's variables, members, containers and in-place updates.

#include "Graph/Axes.h"
#include "Graph/Interpreter.h"

using llvm::ArrayRef;

namespace attnquant {

Value *Interpreter::make(Op Kind, const Node &N,
                         ArrayRef<const Value *> Inputs) {
  Value &V = G.Values.emplace_back();
  V.Id = G.Values.size() - 1;
  V.Kind = Kind;
  V.Syntax = &N;
  V.In = Here.In;
  V.When = When;
  V.Inputs.assign(Inputs.begin(), Inputs.end());
  V.Rank = inferRank(V);
  V.IsWeight = Kind == Op::Weight;
  V.IsNumber = Kind == Op::Constant || takesValues(Kind);
  for (const Value *Source : Kind == Op::Test ? Inputs : V.sources()) {
    V.Origins |= Source->Origins;
    V.IsWeight |= Source->IsWeight;
    V.IsNumber &= Source->IsNumber || has(Source->Kind, trait::Plain);
  }
  bool KeepsNature = !takesValues(Kind) || has(Kind, trait::Unmixed);
  V.IsWeight &= !V.isActivation() && KeepsNature;
  V.IsNumber &= KeepsNature;
  return &V;
}

Value *Interpreter::makeInteger(const Node &N, int64_t Number) {
  Value *V = make(Op::Integer, N);
  V->Number = Number;
  return V;
}

const Value *Interpreter::makeTuple(const Node &N,
                                    ArrayRef<const Value *> Elements,
                                    bool IsOrdered) {
  // One value stands for all the elements of a list whose order is lost.
  const Value *Any = IsOrdered ? nullptr : phi(Values(Elements), N);
  Value *Tuple = make(Op::Tuple, N, IsOrdered ? Elements : Any);
  Tuple->IsOrdered = IsOrdered;
  return Tuple;
}

const Value *Interpreter::contents(const Value *Tensor) const {
  const Value *Updated = State.get(Store::contentsOf(Tensor));
  return Updated ? Updated : Tensor;
}

void Interpreter::mutate(const Value *Tensor, const Value *Contents,
                         const Node &N) {
  State.set(Store::contentsOf(Tensor), Contents);
  // Long chains of views would make each update slow.
  constexpr unsigned MaxViews = 16;
  for (unsigned I = 0; I < MaxViews && Viewed.contains(Tensor); ++I) {
    const Value *Whole = Viewed.lookup(Tensor);
    if (!isAlias(Tensor->Kind)) {
      Value *Patched = make(Op::Write, N, {contents(Whole), Contents});
      Patched->View = Tensor;
      Contents = Patched;
    }
    State.set(Store::contentsOf(Whole), Contents);
    Tensor = Whole;
  }
}

const Value *Interpreter::read(const Node &N, const Value *V) {
  if (N.Type != Node::Tensor || !isTensor(V->Kind) || V->Syntax == &N)
    return V;
  const Value *Read = make(Op::Read, N, contents(V));
  Viewed[Read] = V;
  return Read;
}

const Value *Interpreter::readStored(const Node &N, const Value *V) {
  bool HasNoValue =
      llvm::is_contained({Node::Variable, Node::Call, Node::Invoke}, N.Kind);
  return HasNoValue && contents(V)->isActivation() ? read(N, V) : V;
}

Slot Interpreter::variable(unsigned Number) const {
  Slot Own{Here.Locals, Number};
  auto Alias = Aliases.find(Own);
  return Alias == Aliases.end() ? Own : Alias->second;
}

Slot Interpreter::member(const Value *Object, const Node &N) {
  while (Object && Object->Kind == Op::Argument)
    Object = Object->input(0);
  Slot S{Object,
         MemberNumbers.try_emplace(N.Name, MemberNumbers.size()).first->second};
  MemberSyntax.try_emplace(S, &N);
  if (State.get(S))
    return S;

  // A function with several returns gives one of several structs.
  Values Options;
  if (Object && Object->Kind == Op::Phi)
    for (const Value *Option : Object->Inputs)
      Options.push_back(N.mayBeTensor() && !has(Option->Kind, trait::Plain)
                            ? readMember(Option, N)
                            : State.get({Option, S.second}));
  const Value *Initial = phi(Options, N);
  if (Initial->Kind == Op::Undefined) {
    Value *Unknown = make(N.Type == Node::Scalar ? Op::Scalar : Op::Input, N);
    Unknown->Origins = Object && N.Type != Node::Scalar ? Object->Origins : 0;
    Unknown->Object = Object;
    Initial = Unknown;
  }
  State.setInitial(S, Initial);
  return S;
}

const Value *Interpreter::readMember(const Value *Object, const Node &N) {
  return State.get(member(Object, N));
}

const Value *Interpreter::readElement(const Value *Whole, const Value *Index,
                                      const Node &N) {
  bool IsConstant = Index->Kind == Op::Integer;
  if (Whole->Kind == Op::Size && IsConstant) {
    Value *Size = make(Op::Size, N, Whole->Inputs);
    Size->Axis = Index->Number;
    return Size;
  }
  if (Whole->Kind == Op::Tuple && !Whole->Inputs.empty()) {
    auto Count = static_cast<int64_t>(Whole->Inputs.size());
    int64_t At = Index->Number + (Index->Number < 0 ? Count : 0);
    if (IsConstant && At >= 0 && At < Count)
      return Whole->input(At);
    return phi(flatten(Whole), N);
  }
  if (N.Type == Node::Scalar)
    return make(Op::Scalar, N);
  // One of the tensors that a function returned, or the indices from max.
  if (Whole->Kind == Op::Reduce && Index->Number == 1)
    return make(Op::Test, N, Whole);
  Value *Part = make(Op::Slice, N, contents(Whole));
  // A table that nothing writes activations to holds weights, under their
  // names.
  Part->IsWeight |= !Part->isActivation() && N.Children.size() == 2 &&
                    N.Children[1].Type == Node::Text;
  // In a template, this may be a subscript of a tensor.
  if (N.Children[0].Type == Node::Dependent)
    Part->Rank = 0;
  Viewed[Part] = Whole;
  return Part;
}

void Interpreter::bind(const Node &N) {
  const Node &Source = N.Children[0];
  Slot Own{Here.Locals, N.Number};
  Aliases.erase(Own);
  ElementAliases.erase(Own);
  forgetMove(N.Number);
  if (N.Kind == Node::Alias && Source.Kind == Node::Element)
    ElementAliases[Own] = &Source;
  if (N.Kind == Node::Alias && Source.Kind == Node::Variable)
    Aliases[Own] = variable(Source.Number);
  else if (N.Kind == Node::Alias && Source.Kind == Node::Field)
    Aliases[Own] = member(run(Source.Children[0]), Source);
  else if (Source.Kind == Node::Call || Source.Kind == Node::Invoke)
    State.set(Own, read(Source, run(Source)));
  else
    State.set(Own, run(Source));
}

/// So that `past[0] = k` leaves `past[1]` apart from k.
const Value *Interpreter::asPair(const Value *Whole, const Node &N) {
  auto Subscript = [](int64_t Index) {
    return Node{
        .Kind = Node::Element,
        .Children = {Node(), Node{.Kind = Node::Integer, .Number = Index}}};
  };
  static const std::array Subscripts = {Subscript(0), Subscript(1)};
  Values Parts;
  for (const Node &Each : Subscripts)
    Parts.push_back(readElement(Whole, run(Each.Children[1]), Each));
  return makeTuple(N, Parts);
}

void Interpreter::assign(const Node &Target, const Value *V) {
  switch (Target.Kind) {
  case Node::None:
    return;
  case Node::Variable:
    forgetMove(Target.Number);
    if (const Node *Element = ElementAliases.lookup(variable(Target.Number)))
      assign(*Element, V);
    return State.set(variable(Target.Number), V);
  case Node::Global:
    return State.set(member(nullptr, Target), V);
  case Node::Field:
    return State.set(member(run(Target.Children[0]), Target), V);
  case Node::Tuple:
    for (auto [I, Part] : llvm::enumerate(Target.Children))
      assign(Part, readElement(V, makeInteger(Target, I), Target));
    return;
  case Node::Element: {
    Values Parts = runAll(Target.Children);
    const Value *Whole = Parts[0], *Index = Parts[1];
    if (Index->Kind == Op::Integer && Whole->Kind != Op::Tuple &&
        (Index->Number == 0 || Index->Number == 1))
      Whole = asPair(Whole, Target);
    bool IsExact = Whole->Kind == Op::Tuple && Whole->IsOrdered &&
                   Index->Kind == Op::Integer && Whole->input(Index->Number);
    Values Elements = IsExact ? Values(Whole->Inputs) : flatten(Whole);
    if (IsExact)
      Elements[Index->Number] = V;
    else
      Elements.push_back(V);
    return assign(Target.Children[0], makeTuple(Target, Elements, IsExact));
  }
  default:
    // Assigning to a temporary view copies into it.
    if (Target.mayBeTensor())
      mutate(run(Target), contents(V), Target);
  }
}

void Interpreter::append(const Node &N) {
  constexpr size_t MaxOrdered = 32;
  Values Parts = runAll(N.Children);
  bool IsOrdered = Parts[0]->Kind == Op::Tuple && Parts[0]->IsOrdered &&
                   Parts[0]->Inputs.size() < MaxOrdered;
  Values Elements = IsOrdered ? Values(Parts[0]->Inputs) : flatten(Parts[0]);
  Elements.push_back(readStored(N.Children[1], Parts[1]));
  assign(N.Children[0], makeTuple(N, Elements, IsOrdered));
}

const Value *Interpreter::makeRecord(const Node &N) {
  Values Members;
  for (const Node &Member : N.Children)
    Members.push_back(readStored(Member.Children[0], run(Member.Children[0])));
  const Value *Object = make(Op::Object, N, Members);
  for (auto [Member, V] : llvm::zip(N.Children, Members))
    State.setInitial(member(Object, Member), V);
  return Object;
}

} // namespace attnquant
