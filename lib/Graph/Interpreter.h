// The machine behind Build.h.

#ifndef ATTNQUANT_GRAPH_INTERPRETER_H
#define ATTNQUANT_GRAPH_INTERPRETER_H

#include "Graph/Store.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/StringMap.h"

namespace attnquant {

class Interpreter {
public:
  /// Calls are no longer followed past these.
  static constexpr unsigned MaxNesting = 1024, MaxCallDepth = 64;
  static constexpr size_t MaxValues = 500'000, MaxFramesPerCall = 4096;
  /// What an unseen function returns may differ from call to call.
  static constexpr unsigned ExternalOrigin = 63;

  Interpreter(const Program &Code, Graph &Result) : Code(Code), G(Result) {}

  void runClass(llvm::ArrayRef<const Function *> Constructors,
                llvm::ArrayRef<const Function *> Methods);
  void runFunction(llvm::ArrayRef<const Function *> Meanings);

private:
  using Values = llvm::SmallVector<const Value *, 4>;

  /// Where several paths of control meet.
  struct Join {
    struct Arrival {
      Store::Changes Changed;
      const Value *Result;
      const Guard *When;
    };
    size_t Mark;
    std::vector<Arrival> Arrivals = {};
  };

  /// What `return`, `break` and `continue` refer to.
  struct Scope {
    Frame *In = nullptr;
    /// Owns the variables; a lambda shares those of its function.
    const Frame *Locals = nullptr;
    Join *Return = nullptr, *Break = nullptr, *Continue = nullptr;
  };

  // Build.cpp
  void runRoot(const Function &F, const Value *Object);
  void noteLeftBehind(const Frame &Call, size_t Mark);

  // Control.cpp
  const Value *run(const Node &N);
  Values runAll(llvm::ArrayRef<Node> Nodes);
  void readAssigned(const Node &If);
  const Value *runIf(const Node &N);
  const Value *runArms(const Node &N, const Value *Condition, unsigned Count,
                       llvm::function_ref<const Value *(unsigned)> RunArm);
  void takeArm(const Guard *Outer, const Value *Condition, unsigned Arm);
  void runSwitch(const Node &N);
  void runLoop(const Node &N, llvm::function_ref<void()> Body);
  void arrive(Join &At, const Value *Result = nullptr);
  void jump(Join *To, const Value *Result = nullptr);
  const Value *merge(Join &At, const Node &N);
  const Value *phi(const Values &Options, const Node &N);

  // Memory.cpp
  Value *make(Op Kind, const Node &N,
              llvm::ArrayRef<const Value *> Inputs = {});
  Value *makeInteger(const Node &N, int64_t Number);
  const Value *makeTuple(const Node &N, llvm::ArrayRef<const Value *> Elements,
                         bool IsOrdered = true);
  const Value *contents(const Value *Tensor) const;
  void mutate(const Value *Tensor, const Value *Contents, const Node &N);
  const Value *asPair(const Value *Whole, const Node &N);
  /// V, as the value of N, so that this one use of it can be wrapped.
  const Value *read(const Node &N, const Value *V);
  /// The same, for a variable or a call's result that goes into a list or a
  /// struct.
  const Value *readStored(const Node &N, const Value *V);
  Slot variable(unsigned Number) const;
  Slot member(const Value *Object, const Node &N);
  const Value *readMember(const Value *Object, const Node &N);
  const Value *readElement(const Value *Whole, const Value *Index,
                           const Node &N);
  void bind(const Node &N);
  void assign(const Node &Target, const Value *V);
  void append(const Node &N);
  const Value *makeRecord(const Node &N);

  // Calls.cpp
  const Value *runCall(const Node &N);
  const Value *runInvoke(const Node &N);
  /// The axis that a softmax layer was made with, if that is known.
  static llvm::ArrayRef<const Value *> layerAxis(const Value &Layer);
  const Value *applyLayer(const Value &Layer, const Node &Call,
                          llvm::ArrayRef<const Value *> Arguments);
  bool canEnter(const Routine &Body) const;
  bool isWithinReach(const Function &Callee, const Value *Object) const;
  const Value *enter(Frame New, llvm::ArrayRef<Node> Written,
                     llvm::ArrayRef<const Value *> Arguments);
  const Value *enterClosure(const Value &Closure, const Node &Call,
                            llvm::ArrayRef<Node> Written,
                            llvm::ArrayRef<const Value *> Arguments,
                            bool Escapes);
  const Value *unknownParameter(Frame &In, unsigned Index);
  const Value *callUnseen(Op Kind, const Node &N,
                          llvm::ArrayRef<const Value *> Arguments);

  // Identity.cpp
  Slot moveMark(unsigned Number) const;
  void noteMove(const Node &Argument);
  void noteUse(const Node &Variable);
  void forgetMove(unsigned Number);
  /// Of the arguments that name a tensor by reference, those whose variable
  /// holds another one by now.
  void noteRebinding(llvm::ArrayRef<Node> Written,
                     llvm::ArrayRef<const Value *> Before);

  // Operations.cpp
  const Value *runQuantizer(const Node &N);
  const Value *runLibrary(const Node &N);
  const Value *runOperator(const Node &N);
  const Value *makeProduct(const Node &N, const OpInfo &Info,
                           llvm::ArrayRef<Node> Written,
                           llvm::ArrayRef<const Value *> Arguments);
  const Value *makeWrite(const Node &N, llvm::ArrayRef<Node> Written,
                         llvm::ArrayRef<const Value *> Arguments);
  Values flatten(llvm::ArrayRef<const Value *> Arguments) const;

  const Program &Code;
  Graph &G;
  Store State;
  Scope Here;
  const Guard *When = nullptr;
  bool IsReachable = true;
  unsigned Nesting = 0, LoopDepth = 0;
  /// The first frame of the current call from the root.
  size_t FirstFrame = 0;

  /// Reference variables, and the slots that they stand for.
  llvm::DenseMap<Slot, Slot> Aliases;
  /// For `auto &x = list[i]`, the subscript.
  llvm::DenseMap<Slot, const Node *> ElementAliases;
  /// Views, and the tensors whose storage they share.
  llvm::DenseMap<const Value *, const Value *> Viewed;
  llvm::StringMap<unsigned> MemberNumbers;
  llvm::DenseMap<Slot, const Node *> MemberSyntax;
  /// The parameters of the current call from the root, by variable.
  llvm::SmallDenseMap<unsigned, const Value *> RootParameters;
  llvm::DenseMap<std::tuple<unsigned, const Node *, const Routine *>, unsigned>
      Paths;
  llvm::DenseMap<std::pair<const Routine *, unsigned>, unsigned> OriginBits;
  llvm::DenseSet<const Routine *> Entered;
  llvm::DenseMap<const Function *, const Value *> Configurations;
  std::vector<const Value *> Closures;
};

} // namespace attnquant

#endif // ATTNQUANT_GRAPH_INTERPRETER_H
