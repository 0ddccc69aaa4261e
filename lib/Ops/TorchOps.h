// The one table from a LibTorch function or layer to what it does to a tensor.

#ifndef ATTNQUANT_OPS_TORCHOPS_H
#define ATTNQUANT_OPS_TORCHOPS_H

#include "Ops/Op.h"

#include "llvm/ADT/StringRef.h"

namespace attnquant {

/// No attention is written without one of these.
constexpr OpSet AttentionOps =
    opSet({Op::Product, Op::Attention, Op::StockAttention, Op::Softmax});

struct OpInfo {
  Op Kind = Op::Opaque;
  /// A product's equation, the layout that attention takes q, k and v in, or
  /// the most axes that a transpose takes.
  /// '.' stands for any number of axes, and '?' for an unknown equation.
  llvm::StringRef Axes = {};
  /// A product's left operand follows this many addends.
  unsigned Addends = 0;
  /// As the report names it.
  llvm::StringRef Form = {};

  /// The version of attnquant that first took it for this, from 0.
  unsigned Since = 0;
  enum Targets { Fresh, Self, First, Last };
  /// Where the result goes: to a new tensor, to the first operand, or to an
  /// argument that is only there to take it.
  Targets Target = Fresh;

  bool isInPlace() const { return Target != Fresh; }
  /// A layer's function with an equation is a product if no weight is given.
  bool mayBe(OpSet Kinds) const {
    return contains(Kinds, Kind) || (Kind == Op::Linear && !Axes.empty() &&
                                     contains(Kinds, Op::Product));
  }
};

/// Name is a function in at:: or torch::, a method of Tensor, or "nn::Layer".
OpInfo lookupOp(llvm::StringRef Name);

/// A foreign function has no data flow to show, so its name is all there is.
/// This leads to findings only, never to an edit.
bool isNamedLikeAttention(llvm::StringRef Function);

/// Whether it is a class of the runtime that a wrap calls.
bool isQuantizerType(llvm::StringRef Name);

/// False only if the text spells no quantizer, no attention kernel, and no
/// function or layer of the wanted kinds.
bool mayHoldAttention(llvm::StringRef Text, OpSet Wanted = AttentionOps);

} // namespace attnquant

#endif // ATTNQUANT_OPS_TORCHOPS_H
