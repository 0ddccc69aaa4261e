// The interpreter's calls: users' functions, lambdas, and those it cannot see.

#include "Graph/Interpreter.h"

#include "llvm/Support/SaveAndRestore.h"

using llvm::ArrayRef;

namespace attnquant {

const Value *Interpreter::unknownParameter(Frame &In, unsigned Index) {
  Value *V = make(Op::Input, In.Code->Body);
  // What a constructor is given stays the same from then on.
  if (In.Closure || !In.Code->IsConstructor) {
    const Routine *Body = In.Closure;
    auto Bit = OriginBits.try_emplace({Body ? Body : In.Code, Index},
                                      OriginBits.size());
    V->Origins = uint64_t{1} << (Bit.first->second % ExternalOrigin);
    In.Given |= V->Origins;
  }
  return V;
}

const Value *Interpreter::enter(Frame New, ArrayRef<Node> Written,
                                ArrayRef<const Value *> Arguments) {
  const Routine &Body = New.routine();
  Entered.insert(&Body);
  New.Caller = Here.In;
  New.Given = Here.In ? Here.In->Given : uint64_t{1} << ExternalOrigin;
  New.Path = Paths
                 .try_emplace({Here.In ? Here.In->Path : 0, New.Call, &Body},
                              Paths.size() + 1)
                 .first->second;
  if (!Here.In || !Here.In->Caller)
    FirstFrame = G.Frames.size();
  Frame &In = G.Frames.emplace_back(New);
  const Frame *Locals = &In;
  while (Locals->Maker)
    Locals = Locals->Maker;

  Values Passed, Left;
  {
    Join Return{State.mark()};
    llvm::SaveAndRestore Inside(Here, Scope{&In, Locals, &Return});
    for (auto [Index, Number] : llvm::enumerate(Body.Parameters)) {
      const Value *V = Index < Arguments.size() ? Arguments[Index]
                       : Arguments.empty()      ? unknownParameter(In, Index)
                                           : make(Op::Undefined, Body.Body);
      if (Index < Written.size() && Written[Index].mayBeTensor() &&
          isTensor(V->Kind)) {
        Value *Argument = make(Op::Argument, Body.Body, contents(V));
        Argument->Written.push_back(&Written[Index]);
        Viewed[Argument] = V;
        V = Argument;
      }
      // Anyone may call a method with another flag, but a helper's wraps serve
      // this call alone.
      if (Index < Written.size() && Written[Index].Kind == Node::Integer &&
          (!In.Object || In.Closure)) {
        Value *Literal = makeInteger(Written[Index], V->Number);
        Literal->IsLiteral = true;
        V = Literal;
      }
      if (!In.Caller)
        RootParameters[Number] = V;
      Passed.push_back(V);
      State.set(variable(Number), V);
    }
    run(Body.Body);
    arrive(Return);
    In.Result = merge(Return, Body.Body);
    for (unsigned Number : Body.Parameters)
      Left.push_back(State.get(variable(Number)));
  }
  noteRebinding(Written, Arguments);
  // In a template, a call of a lambda does not say how it passes its arguments.
  for (auto [Argument, Number, Before, After] :
       llvm::zip(Written, Body.Parameters, Passed, Left))
    if ((Argument.Mutable ||
         (In.Closure && llvm::is_contained(Body.Outputs, Number))) &&
        After && After != Before)
      assign(Argument, After);
  return In.Result;
}

bool Interpreter::canEnter(const Routine &Body) const {
  unsigned Depth = 0;
  for (const Frame *In = Here.In; In; In = In->Caller, ++Depth)
    if (&In->routine() == &Body)
      return false;
  return Depth < MaxCallDepth && Nesting < MaxNesting &&
         G.Values.size() < MaxValues &&
         (Depth <= 1 || G.Frames.size() - FirstFrame < MaxFramesPerCall);
}

/// A submodule may hold the softmax or one product, but following its own
/// submodules would expand the whole model.
bool Interpreter::isWithinReach(const Function &Callee,
                                const Value *Object) const {
  if (!Callee.Decl.IsModuleMethod)
    return true;
  for (const Frame *In = Here.In; In->Caller; In = In->Caller)
    if (In->Code->Decl.IsModuleMethod && In->Object != In->Caller->Object)
      return In->Object == Object;
  return true;
}

const Value *Interpreter::runCall(const Node &N) {
  G.Runs[&N].insert(Here.In->Path);
  Values Arguments = runAll(N.Children);
  std::vector<const Function *> Callees = Code.callees(N, *Here.In->Code);
  const Value *Object =
      N.Children[0].Kind == Node::None ? nullptr : Arguments[0];
  while (Object && Object->Kind == Op::Argument)
    Object = Object->input(0);

  const Value *Result = nullptr;
  if (Callees.empty()) {
    Result = callUnseen(Op::External, N, Arguments);
  } else if (!isWithinReach(*Callees.front(), Object)) {
    Result = callUnseen(Op::Opaque, N, Arguments);
  } else {
    auto Call = [&](unsigned Index) {
      if (!canEnter(*Callees[Index])) {
        G.Unfollowed.push_back(make(Op::Opaque, N, flatten(Arguments)));
        return G.Unfollowed.back();
      }
      Frame New;
      New.Call = &N;
      New.Code = Callees[Index];
      New.Object = Object;
      return enter(New, ArrayRef(N.Children).drop_front(),
                   ArrayRef(Arguments).drop_front());
    };
    Result = Callees.size() == 1
                 ? Call(0)
                 : runArms(N, make(Op::Scalar, N), Callees.size(), Call);
  }
  // A function that always throws may be overridden by one that does not.
  IsReachable = true;
  return N.Kind == Node::Construct ? Object : Result;
}

const Value *Interpreter::enterClosure(const Value &Closure, const Node &Call,
                                       ArrayRef<Node> Written,
                                       ArrayRef<const Value *> Arguments,
                                       bool Escapes) {
  Frame New;
  New.Call = &Call;
  New.Maker = Closure.In;
  New.Code = Closure.In->Code;
  New.Object = Closure.In->Object;
  New.Closure = &New.Code->Lambdas[Closure.Syntax->Number];
  // One that a constructor or another method left in a member.
  const Frame *Running = Here.In;
  while (Running && Running != New.Maker)
    Running = Running->Caller;
  New.Escapes = Escapes || !Running;
  if (canEnter(*New.Closure))
    return enter(New, Written, Arguments);
  Value *Result = make(Op::Opaque, *Closure.Syntax, flatten(Arguments));
  Result->In = Closure.In;
  return G.Unfollowed.emplace_back(Result);
}

ArrayRef<const Value *> Interpreter::layerAxis(const Value &Layer) {
  bool IsMadeHere = Layer.Syntax->Kind == Node::Unknown &&
                    lookupOp(Layer.Syntax->Name).Kind == Op::Softmax;
  return ArrayRef(Layer.Inputs).take_front(IsMadeHere);
}

const Value *Interpreter::applyLayer(const Value &Layer, const Node &Call,
                                     ArrayRef<const Value *> Arguments) {
  llvm::StringRef Name = Layer.Syntax->Name;
  bool IsKnown = Layer.Syntax->Kind == Node::Unknown &&
                 Name.starts_with("nn::") && Arguments.size() == 1;
  if (IsKnown && Name == "nn::Sequential" && !Layer.Inputs.empty()) {
    const Value *Result = Arguments.front();
    for (const Value *Step : Layer.Inputs)
      Result = applyLayer(*Step, Call, Result);
    return Result;
  }
  if (!IsKnown && !Call.Name.starts_with("nn::"))
    return callUnseen(Op::Opaque, Call, Arguments);
  Op Kind = IsKnown ? lookupOp(Name).Kind : Op::Opaque;
  Values Inputs = flatten(Arguments);
  if (Kind == Op::Softmax)
    llvm::append_range(Inputs, layerAxis(Layer));
  Value *Result = make(Kind, Call, Inputs);
  Result->Layer = &Layer;
  return Result;
}

const Value *Interpreter::runInvoke(const Node &N) {
  G.Runs[&N].insert(Here.In->Path);
  Values Arguments = runAll(N.Children);
  ArrayRef<const Value *> Callees = Arguments.front();
  if (Callees.front()->Kind == Op::Phi)
    Callees = Callees.front()->Inputs;
  return runArms(N, make(Op::Scalar, N), Callees.size(), [&](unsigned Arm) {
    if (Callees[Arm]->Kind != Op::Closure)
      return applyLayer(*Callees[Arm], N, ArrayRef(Arguments).drop_front());
    return enterClosure(*Callees[Arm], N, ArrayRef(N.Children).drop_front(),
                        ArrayRef(Arguments).drop_front(), /*Escapes=*/false);
  });
}

const Value *Interpreter::callUnseen(Op Kind, const Node &N,
                                     ArrayRef<const Value *> Arguments) {
  Values Inputs = flatten(Arguments);
  // Callbacks, as of parallel_for. A layer that is given one keeps it.
  bool Keeps = Kind == Op::External || N.Name.starts_with("nn::");
  for (const Value *Argument : Arguments)
    if (Argument->Kind == Op::Closure)
      runLoop(N, [&] {
        Inputs.push_back(enterClosure(*Argument, N, {}, {}, Keeps));
      });

  for (auto [Written, Argument] : llvm::zip(N.Children, Arguments))
    if (Written.Mutable && Argument->Kind == Op::Integer)
      assign(Written, make(Op::Scalar, N));

  if (Kind != Op::External && (N.Type == Node::Scalar || Inputs.empty()))
    return make(N.Type == Node::Scalar ? Op::Scalar : Op::Input, N);
  Value *Result = make(Kind, N, Inputs);
  // What is looked up or loaded by name, from no activation, is a weight.
  bool IsNamed = false, TakesActivation = false;
  for (auto [Written, Argument] : llvm::zip(N.Children, Arguments)) {
    IsNamed |= Written.Type == Node::Text;
    TakesActivation |= Written.Type != Node::Text &&
                       Written.Type != Node::Scalar &&
                       contents(Argument)->isActivation();
  }
  if (IsNamed && !TakesActivation) {
    Result->IsWeight = true;
    Result->Origins = 0;
  } else if (Kind == Op::External && !Result->isActivation())
    Result->Origins = uint64_t{1} << ExternalOrigin;
  // torch::load fills a list too.
  bool Loads = Result->IsWeight && N.Kind == Node::Library;
  for (const Node &Argument : N.Children)
    if (Argument.Mutable && (Argument.Type == Node::Tensor || Loads) &&
        (Argument.Kind == Node::Variable || Argument.Kind == Node::Field))
      assign(Argument, Result);
  return N.Type == Node::Scalar ? make(Op::Scalar, N) : Result;
}

} // namespace attnquant
