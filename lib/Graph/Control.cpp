// The interpreter's statements: sequence, branches, loops and their joins.

#include "Graph/Interpreter.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Support/SaveAndRestore.h"

using llvm::ArrayRef;
using llvm::SaveAndRestore;

namespace attnquant {

Interpreter::Values Interpreter::runAll(ArrayRef<Node> Nodes) {
  Values Results;
  for (const Node &N : Nodes)
    Results.push_back(run(N));
  for (const Node &N : Nodes)
    if (N.IsMoved)
      noteMove(N);
  return Results;
}

const Value *Interpreter::run(const Node &N) {
  SaveAndRestore Deeper(Nesting, Nesting + 1);
  switch (N.Kind) {
  case Node::None:
    break;
  case Node::Label:
  case Node::Block: {
    const Value *Last = nullptr;
    for (const Node &Child : N.Children) {
      // A goto is not followed, so its target is taken to be reached.
      IsReachable |= Child.Kind == Node::Label;
      if (IsReachable)
        Last = run(Child);
    }
    if (Last)
      return Last;
    break;
  }
  case Node::Declare:
  case Node::Alias:
    bind(N);
    break;
  case Node::If:
    return runIf(N);
  case Node::Switch:
    runSwitch(N);
    break;
  case Node::Try:
    if (N.Children.size() == 1)
      return run(N.Children[0]);
    return runArms(N, make(Op::Scalar, N), N.Children.size(),
                   [&](unsigned Arm) { return run(N.Children[Arm]); });
  case Node::Loop:
    runLoop(N, [&] { run(N.Children[0]); });
    break;
  case Node::Return:
    jump(Here.Return, run(N.Children[0]));
    break;
  case Node::Break:
    jump(Here.Break);
    break;
  case Node::Continue:
    jump(Here.Continue);
    break;
  case Node::Throw:
    jump(nullptr);
    break;
  case Node::Variable:
    noteUse(N);
    if (const Value *V = State.get(variable(N.Number)))
      return V;
    break;
  case Node::This:
    if (Here.In->Object)
      return Here.In->Object;
    break;
  case Node::Global:
    return readMember(nullptr, N);
  case Node::Field:
    return readMember(run(N.Children[0]), N);
  case Node::Element: {
    Values Parts = runAll(N.Children);
    return readElement(Parts[0], Parts[1], N);
  }
  case Node::Assign: {
    const Value *V = read(N.Children[1], run(N.Children[1]));
    assign(N.Children[0], V);
    return V;
  }
  case Node::Append:
    append(N);
    break;
  case Node::Tuple: {
    Values Elements = runAll(N.Children);
    for (auto [Element, Written] : llvm::zip(Elements, N.Children))
      Element = readStored(Written, Element);
    return makeTuple(N, Elements);
  }
  case Node::Record:
    return makeRecord(N);
  case Node::Integer:
    return makeInteger(N, N.Number);
  case Node::String:
    return make(Op::String, N);
  case Node::Closure:
    return Closures.emplace_back(make(Op::Closure, N));
  case Node::Operator:
    return runOperator(N);
  case Node::Library:
    return runLibrary(N);
  case Node::Quantize:
  case Node::Cached:
    return runQuantizer(N);
  case Node::Call:
  case Node::Construct:
    return runCall(N);
  case Node::Invoke:
    return runInvoke(N);
  case Node::External:
    return callUnseen(Op::External, N, runAll(N.Children));
  case Node::Unknown:
    return callUnseen(Op::Opaque, N, runAll(N.Children));
  }
  return make(Op::Undefined, N);
}

/// The tensor variables from outside N that it may assign.
static void
findAssigned(const Node &N, bool IsTarget,
             llvm::SmallMapVector<unsigned, const Node *, 4> &Found) {
  if (N.Kind == Node::Declare || N.Kind == Node::Alias)
    Found[N.Number] = nullptr;
  if (N.Kind == Node::Variable && N.Type == Node::Tensor &&
      (IsTarget || N.Mutable))
    Found.try_emplace(N.Number, &N);
  for (const Node &Child : N.Children)
    findAssigned(Child,
                 N.Kind == Node::Assign ? &Child == &N.Children.front()
                                        : IsTarget && N.Kind == Node::Tuple,
                 Found);
}

/// In `if (past) k = cat({past, k});`, k has no expression on the other path.
/// This gives it a value that a statement before the `if` can wrap.
void Interpreter::readAssigned(const Node &If) {
  llvm::SmallMapVector<unsigned, const Node *, 4> Assigned;
  findAssigned(If, false, Assigned);
  for (auto [Number, Name] : Assigned)
    if (const Value *V = State.get(variable(Number));
        Name && V && isTensor(V->Kind) && contents(V)->isActivation()) {
      Value *Read = make(Op::Read, *Name, contents(V));
      Read->Written.push_back(&If);
      Viewed[Read] = V;
      State.set(variable(Number), Read);
    }
}

const Value *Interpreter::runIf(const Node &N) {
  if (!N.mayBeTensor() && N.Offset != 0)
    readAssigned(N);
  // `if (flash)` and a later `if (!flash)` are arms of one branch.
  const Value *Condition = run(N.Children[0]);
  unsigned IsNegated = 0;
  for (; Condition->Kind == Op::Not; Condition = Condition->input(0))
    IsNegated ^= 1;
  return runArms(N, Condition, 2, [&](unsigned Arm) {
    const Node &Taken = N.Children[1 + (Arm ^ IsNegated)];
    return N.mayBeTensor() ? read(Taken, run(Taken)) : run(Taken);
  });
}

const Value *
Interpreter::runArms(const Node &N, const Value *Condition, unsigned Count,
                     llvm::function_ref<const Value *(unsigned)> RunArm) {
  Join After{State.mark()};
  const Guard *Outer = When;
  for (unsigned Arm = 0; Arm < Count; ++Arm) {
    State.rewind(After.Mark);
    IsReachable = true;
    takeArm(Outer, Condition, Arm);
    arrive(After, RunArm(Arm));
  }
  return merge(After, N);
}

void Interpreter::takeArm(const Guard *Outer, const Value *Condition,
                          unsigned Arm) {
  bool IsRuledOut =
      Condition->IsLiteral && (Condition->Number != 0) != (Arm == 0);
  When = &G.Guards.emplace_back(Guard{Outer, Condition, Arm,
                                      Outer ? Outer->Depth + 1 : 1,
                                      IsRuledOut || isDead(Outer)});
}

void Interpreter::runSwitch(const Node &N) {
  run(N.Children[0]);
  Join After{State.mark()};
  SaveAndRestore Breaks(Here.Break, &After);
  // The last arm is for no label at all.
  runArms(N, make(Op::Scalar, N), N.Children.size(), [&](unsigned Arm) {
    for (const Node &Case : llvm::drop_begin(N.Children, Arm + 1))
      if (IsReachable && G.Values.size() < MaxValues)
        run(Case);
    jump(&After);
    return nullptr;
  });
  merge(After, N);
}

void Interpreter::runLoop(const Node &N, llvm::function_ref<void()> Body) {
  // A second pass sees what the first one left. Nested loops would multiply.
  constexpr unsigned MaxRepeatedDepth = 2;
  SaveAndRestore Deeper(LoopDepth, LoopDepth + 1);
  Join After{State.mark()};
  SaveAndRestore Breaks(Here.Break, &After);
  arrive(After);
  for (unsigned Passes = LoopDepth <= MaxRepeatedDepth ? 2 : 1;
       Passes > 0 && IsReachable; --Passes) {
    Join Next{State.mark()};
    SaveAndRestore Continues(Here.Continue, &Next);
    Body();
    arrive(Next);
    merge(Next, N);
    arrive(After);
  }
  merge(After, N);
}

void Interpreter::arrive(Join &At, const Value *Result) {
  if (IsReachable)
    At.Arrivals.push_back({State.changesSince(At.Mark),
                           Result ? contents(Result) : nullptr, When});
}

void Interpreter::jump(Join *To, const Value *Result) {
  if (To)
    arrive(*To, Result);
  IsReachable = false;
}

static const Guard *commonGuard(const Guard *A, const Guard *B) {
  while (A && B && A != B) {
    const Guard *&Deeper = A->Depth > B->Depth ? A : B;
    Deeper = Deeper->Outer;
  }
  return A == B ? A : nullptr;
}

const Value *Interpreter::merge(Join &At, const Node &N) {
  State.rewind(At.Mark);
  IsReachable = !At.Arrivals.empty();
  if (!IsReachable)
    return make(Op::Undefined, N);

  When = At.Arrivals.front().When;
  for (const Join::Arrival &A : At.Arrivals)
    When = commonGuard(When, A.When);
  // An arm that a constant rules out is searched, but leaves nothing behind.
  auto IsDead = [](const Join::Arrival &A) { return isDead(A.When); };
  if (!llvm::all_of(At.Arrivals, IsDead))
    llvm::erase_if(At.Arrivals, IsDead);

  Values Results;
  llvm::SetVector<Slot> Changed;
  for (const Join::Arrival &A : At.Arrivals) {
    Results.push_back(A.Result);
    for (const auto &Change : A.Changed)
      Changed.insert(Change.first);
  }

  std::vector<std::pair<Slot, const Value *>> Merged;
  for (Slot S : Changed) {
    const auto *Tensor = static_cast<const Value *>(S.first);
    bool IsContents = S == Store::contentsOf(Tensor);
    Values Held, Contents;
    for (const Join::Arrival &A : At.Arrivals) {
      auto Read = [&](Slot From, const Value *Default) {
        const Value *V = A.Changed.lookup(From);
        V = V ? V : State.get(From);
        return V ? V : Default;
      };
      const Value *V = Read(S, IsContents ? Tensor : nullptr);
      Held.push_back(V);
      Contents.push_back(IsContents || !V ? V : Read(Store::contentsOf(V), V));
    }
    Merged.emplace_back(S, llvm::all_equal(Held) ? Held.front()
                                                 : phi(Contents, N));
  }
  for (auto [S, V] : Merged)
    State.set(S, V);
  return phi(Results, N);
}

const Value *Interpreter::phi(const Values &Options, const Node &N) {
  llvm::SmallSetVector<const Value *, 4> Distinct;
  for (const Value *V : Options)
    if (V && V->Kind != Op::Undefined)
      Distinct.insert(V);
  if (Distinct.empty())
    return make(Op::Undefined, N);
  const Value *First = Distinct.front();
  if (Distinct.size() == 1)
    return First;

  auto All = [&](auto Predicate) { return llvm::all_of(Distinct, Predicate); };
  if (All([](const Value *V) { return V->Kind == Op::Tuple; })) {
    if (!All([&](const Value *V) {
          return V->IsOrdered && V->Inputs.size() == First->Inputs.size();
        }))
      return makeTuple(N, flatten(Distinct.getArrayRef()), /*IsOrdered=*/false);
    Values Elements;
    for (unsigned I = 0; I < First->Inputs.size(); ++I)
      Elements.push_back(phi(
          Values(llvm::map_range(
              Distinct, [&](const Value *V) { return contents(V->input(I)); })),
          N));
    return makeTuple(N, Elements);
  }
  if (All([](const Value *V) { return has(V->Kind, trait::Plain); }))
    return make(Op::Scalar, N);
  return make(Op::Phi, N, Distinct.getArrayRef());
}

} // namespace attnquant
