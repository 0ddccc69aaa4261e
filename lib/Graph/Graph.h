// The values that a class or a free function computes, with the functions that
// it calls expanded in place. A value's inputs always come before it.

#ifndef ATTNQUANT_GRAPH_GRAPH_H
#define ATTNQUANT_GRAPH_GRAPH_H

#include "Ops/TorchOps.h"
#include "Syntax/Program.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SmallVector.h"

#include <deque>

namespace attnquant {

struct Value;

/// The branches taken to reach a point; null outside any.
struct Guard {
  const Guard *Outer;
  const Value *Condition;
  unsigned Arm;
  unsigned Depth;
  /// A constant that a helper was given rules this arm out, or one around it.
  bool IsDead = false;
};

inline bool isDead(const Guard *When) { return When && When->IsDead; }

/// Whether the two points never both run.
bool areExclusive(const Guard *A, const Guard *B);

/// The same, for two pieces of code that each run several times.
bool areExclusive(llvm::ArrayRef<const Guard *> A,
                  llvm::ArrayRef<const Guard *> B);

/// One run of a function or a lambda.
struct Frame {
  const Frame *Caller = nullptr;
  /// The call, in the caller's function.
  const Node *Call = nullptr;
  const Function *Code = nullptr;
  /// For a lambda: itself, and the frame that made it.
  const Lambda *Closure = nullptr;
  const Frame *Maker = nullptr;
  /// The lambda is kept for later, so it may outlive `this`.
  bool Escapes = false;
  /// What can hold its quantizers. Null in a free function, unless that is the
  /// graph's own.
  const Value *Object = nullptr;
  const Value *Result = nullptr;
  /// Equal for frames that were reached through the same calls.
  unsigned Path = 0;
  /// The origins that come with this call of the module, as opposed to those
  /// that another method left in its members.
  uint64_t Given = 0;

  /// The call of the class or function that this frame is part of.
  const Frame *root() const { return Caller ? Caller->root() : this; }
  const Routine &routine() const {
    return Closure ? static_cast<const Routine &>(*Closure) : *Code;
  }
  Place place(const Node &N) const { return Code->File->place(N.Offset); }
};

struct Value {
  unsigned Id = 0;
  Op Kind = Op::Opaque;
  /// Zero where it is not known.
  unsigned Rank = 0;
  const Node *Syntax = nullptr;
  const Frame *In = nullptr;
  const Guard *When = nullptr;
  /// A product's are its left and right operands, then any others.
  llvm::SmallVector<const Value *, 4> Inputs;
  /// For a product or attention, the operands' expressions, where they are
  /// written in the call. For an Argument, the caller's. For a Read of a
  /// variable as an `if` finds it, that statement.
  llvm::SmallVector<const Node *, 3> Written;
  /// The view of the first input that a Write fills, if not all of it.
  const Value *View = nullptr;
  /// What an Input is a member of.
  const Value *Object = nullptr;
  /// The layer that a call through a container of layers runs.
  const Value *Layer = nullptr;
  /// An Integer's value, or what a Rank adds.
  int64_t Number = 0;
  /// The axis that a Size measures.
  std::optional<int64_t> Axis;
  /// A Tuple whose inputs are its elements. Otherwise one stands for them all.
  bool IsOrdered = false;
  /// A Product's equation, or the layout in which Attention takes q, k and v.
  std::string Equation;
  /// A bit for each parameter that it depends on.
  uint64_t Origins = 0;
  /// A learned parameter, perhaps moved or normalized but not projected.
  bool IsWeight = false;
  /// An Integer that the caller of a helper wrote as a constant.
  bool IsLiteral = false;
  /// Computed from numbers alone.
  bool IsNumber = false;

  /// It differs from one call of the module to the next.
  bool isActivation() const { return Origins != 0; }
  /// Whether an input comes with the call that computes this value.
  bool isGiven(unsigned Index) const {
    return (input(Index)->Origins & In->Given) != 0;
  }
  const Value *input(unsigned Index) const {
    return Index < Inputs.size() ? Inputs[Index] : nullptr;
  }
  /// The inputs whose values end up in this one.
  llvm::ArrayRef<const Value *> sources() const;
  Place place() const { return In->place(*Syntax); }
};

/// What a call of the class or function leaves behind.
struct Kept {
  const Frame *Call;
  const Value *Contents;
  /// The member that holds it, or null.
  const Node *Field = nullptr;
  /// Field's object. Or else the parameter that was assigned or written; null
  /// for the result.
  const Value *In = nullptr;
};

struct Graph {
  std::deque<Value> Values;
  std::deque<Frame> Frames;
  std::deque<Guard> Guards;
  /// For each call or product, the paths of the frames that ran it.
  llvm::DenseMap<const Node *, std::set<unsigned>> Runs;
  /// What a wrap around an argument would change, beyond Node::Hazard.
  llvm::DenseMap<const Node *, const char *> Hazards;
  std::vector<Kept> Left;
  /// Calls that were not followed: recursive, or past a limit.
  std::vector<const Value *> Unfollowed;
};

} // namespace attnquant

#endif // ATTNQUANT_GRAPH_GRAPH_H
