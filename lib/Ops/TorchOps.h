// The one table from a LibTorch function or layer to what it does to a tensor.

#ifndef ATTNQUANT_OPS_TORCHOPS_H
#define ATTNQUANT_OPS_TORCHOPS_H

#include "llvm/ADT/StringRef.h"

#include <cstdint>

namespace attnquant {

enum class Op : uint8_t {
  // Not tensors, or not yet.
  Undefined,
  Scalar,
  Integer,
  Size, ///< Of the input: along axis Number, or all sizes if HasNumber is off.
  Rank, ///< The input's rank plus Number.
  Not,
  String,
  Tuple,
  Object,
  Closure,

  // Tensors that take no values from an input.
  Input,
  Weight,
  Constant, ///< Made from numbers alone.
  Factory,
  Test, ///< Masks, indices and the like.

  // The first input's values, rearranged or not.
  Argument, ///< The same tensor, seen from inside a called function.
  Read,     ///< The same tensor, as the value of one more expression.
  Copy,
  Cast,
  Quantize,
  Slice,
  Index,
  Expand,
  Transpose,
  SwapLast,
  Permute,
  MoveAxis,
  Reshape,
  Flatten,
  Unflatten,
  Unsqueeze,
  Squeeze,
  Select,

  // The values of several inputs.
  Phi,
  Write, ///< The first input, with the second written into it.
  Concat,
  Stack,

  // Arithmetic.
  Multiply,
  Divide,
  Elementwise,
  Reciprocal,
  Exp,
  Sum,
  Reduce,
  LogSumExp,
  LogSoftmax,
  Softmax,
  Linear,      ///< Mixes the last axis.
  Convolution, ///< Mixes axis 1.
  Product,
  Attention,
  StockAttention,
  External, ///< A function whose definition was not seen.
  Opaque,
};

using OpSet = uint64_t;
constexpr OpSet opSet(std::initializer_list<Op> Kinds) {
  OpSet Set = 0;
  for (Op Kind : Kinds)
    Set |= OpSet{1} << static_cast<unsigned>(Kind);
  return Set;
}
static_assert(static_cast<unsigned>(Op::Opaque) < 64);
inline bool contains(OpSet Set, Op Kind) { return (Set & opSet({Kind})) != 0; }

/// No attention is written without one of these.
constexpr OpSet AttentionOps =
    opSet({Op::Product, Op::Attention, Op::StockAttention, Op::Softmax});

inline bool isAlias(Op Kind) {
  return Kind == Op::Argument || Kind == Op::Read;
}
inline bool isTensor(Op Kind) { return Kind >= Op::Input; }
inline bool takesValues(Op Kind) { return Kind >= Op::Argument; }
inline bool isMove(Op Kind) { return takesValues(Kind) && Kind < Op::Phi; }
inline bool isGather(Op Kind) { return Kind >= Op::Phi && Kind <= Op::Stack; }

struct OpInfo {
  Op Kind = Op::Opaque;
  /// A product's equation, or the layout that attention takes q, k and v in.
  /// '.' stands for any number of axes, and '?' for an unknown equation.
  llvm::StringRef Axes = {};
  /// A product's left operand follows this many addends.
  unsigned Addends = 0;
  /// As the report names it.
  llvm::StringRef Form = {};
  /// Writes its result to the first argument.
  bool InPlace = false;
  /// The first argument is only there to take the result.
  bool HasOut = false;
};

/// Name is a function in at:: or torch::, a method of Tensor, or "nn::Layer".
OpInfo lookupOp(llvm::StringRef Name);

/// A foreign function has no data flow to show, so its name is all there is.
/// This leads to findings only, never to an edit.
bool isNamedLikeAttention(llvm::StringRef Function);

/// False only if the text spells no quantizer, no attention kernel, and no
/// function or layer of the wanted kinds.
bool mayHoldAttention(llvm::StringRef Text, OpSet Wanted = AttentionOps);

} // namespace attnquant

#endif // ATTNQUANT_OPS_TORCHOPS_H
