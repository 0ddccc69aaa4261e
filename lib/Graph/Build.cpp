#include "Graph/Build.h"

#include "Graph/Interpreter.h"

namespace attnquant {

static const Node Nowhere;

void Interpreter::noteLeftBehind(const Frame &Call, size_t Mark) {
  G.Left.push_back({&Call, Call.Result});
  for (auto [S, V] : State.changesSince(Mark)) {
    const auto *Whole = static_cast<const Value *>(S.first);
    if (const Node *Field = MemberSyntax.lookup(S))
      G.Left.push_back({&Call, contents(V), Field, Whole});
    else if (S.first == &Call &&
             llvm::is_contained(Call.Code->Outputs, S.second) &&
             V != RootParameters.lookup(S.second))
      G.Left.push_back(
          {&Call, contents(V), nullptr, RootParameters.lookup(S.second)});
    else if (S != Store::contentsOf(Whole) || Whole->Kind != Op::Input)
      continue;
    else if (Whole->Syntax->Kind == Node::Field ||
             Whole->Syntax->Kind == Node::Global)
      G.Left.push_back({&Call, V, Whole->Syntax, Whole->Object});
    else
      G.Left.push_back({&Call, V, nullptr, Whole});
  }
}

void Interpreter::runRoot(const Function &F, const Value *Object) {
  Frame Root;
  Root.Code = &F;
  Root.Object = Object;
  const Guard *Before = When;
  // The meanings that the preprocessor gave one function exclude each other.
  if (std::vector<const Function *> Meanings = Code.definitions(F.Decl.Id);
      Meanings.size() > 1) {
    const Value *&Choice = Configurations[Meanings.front()];
    if (!Choice)
      Choice = make(Op::Scalar, F.Body);
    takeArm(Before, Choice, llvm::find(Meanings, &F) - Meanings.begin());
  }
  size_t FirstClosure = Closures.size(), Call = G.Frames.size(),
         Mark = State.mark();
  enter(Root, {}, {});
  noteLeftBehind(G.Frames[Call], Mark);
  // A lambda that is stored or returned runs later, on unknown arguments.
  for (size_t I = FirstClosure; I < Closures.size(); ++I) {
    const Value &Closure = *Closures[I];
    IsReachable = true;
    if (!Entered.contains(&Closure.In->Code->Lambdas[Closure.Syntax->Number]))
      enterClosure(Closure, *Closure.Syntax, {}, {}, /*Escapes=*/true);
  }
  IsReachable = true;
  When = Before;
}

void Interpreter::runClass(llvm::ArrayRef<const Function *> Constructors,
                           llvm::ArrayRef<const Function *> Methods) {
  const Value *Object = make(Op::Object, Nowhere);
  for (const Function *Constructor : Constructors)
    runRoot(*Constructor, Object);

  // Whoever calls the class may also have set its members.
  auto RunOptionally = [&](const Function &Method) {
    Join After{State.mark()};
    arrive(After);
    runRoot(Method, Object);
    arrive(After);
    merge(After, Nowhere);
  };
  llvm::DenseSet<const Routine *> Called;
  for (const Function *Method : Methods)
    Method->forEachNode([&](const Node &N) {
      if (N.Kind == Node::Call && N.Children[0].Kind == Node::This)
        for (const Function *Callee : Code.definitions(N.Callee->Id))
          Called.insert(Callee);
    });
  std::vector<const Function *> Roots;
  // Second, those that only recursion or a constructor reaches.
  Entered.clear();
  for (bool IsFirstRound : {true, false})
    for (const Function *Method : Methods)
      if (IsFirstRound ? !Called.contains(Method) : !Entered.contains(Method)) {
        Roots.push_back(Method);
        RunOptionally(*Method);
      }
  // Again, now that the members hold what the other methods left there.
  for (const Function *Root : Roots)
    RunOptionally(*Root);
}

void Interpreter::runFunction(llvm::ArrayRef<const Function *> Meanings) {
  const Value *Object = make(Op::Object, Nowhere);
  const Value *Choice = make(Op::Scalar, Nowhere);
  for (auto [Arm, F] : llvm::enumerate(Meanings)) {
    if (Meanings.size() > 1)
      takeArm(nullptr, Choice, Arm);
    runRoot(*F, Object);
  }
}

Graph buildClassGraph(const Index &All, const Class &C) {
  std::vector<const Function *> Constructors, Methods;
  for (const Class *Base : All.bases(C))
    llvm::copy_if(All.methods(*Base), std::back_inserter(Constructors),
                  std::mem_fn(&Function::IsConstructor));
  for (const Function *F : All.methods(C))
    (F->IsConstructor ? Constructors : Methods).push_back(F);
  Graph Result;
  Interpreter(All.Code, Result).runClass(Constructors, Methods);
  return Result;
}

Graph buildFunctionGraph(const Program &Code,
                         llvm::ArrayRef<const Function *> Meanings) {
  Graph Result;
  Interpreter(Code, Result).runFunction(Meanings);
  return Result;
}

} // namespace attnquant
