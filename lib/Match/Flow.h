// Follows the result of each product forwards, to the products that it enters.

#ifndef ATTNQUANT_MATCH_FLOW_H
#define ATTNQUANT_MATCH_FLOW_H

#include "Match/Readings.h"

namespace attnquant {

/// A way from one product to another.
struct Flow {
  /// Null for a softmax whose scores come from no product.
  const Value *Score = nullptr;
  /// Null if there is none on the way. May be an exp that a sum divides.
  const Value *Softmax = nullptr;
  /// A product; or a sum, where weights are applied element by element.
  const Value *Context = nullptr;
  /// The operand of Context that the way enters.
  unsigned Side = 0;
  /// What Context sums over.
  Summation Sum;
  /// The operand whose tokens the softmax runs over, if that is known.
  std::optional<unsigned> NormalizedSide;
  /// The weights, or their context, are divided by their sum over the keys.
  bool IsRenormalized = false;
  /// The origins of the features that the weights have been combined with.
  uint64_t Scaled = 0;
  /// An operation on the way that is not known to keep scores intact.
  const Value *Obstacle = nullptr;
  /// The scores were placed beside others, not added to them.
  bool IsJoined = false;
  /// The latest operations on the way, in order.
  std::vector<const Value *> Steps;

  const Value &values() const { return *Context->input(1 - Side); }
};

/// Takes time in proportion to the size of the graph.
std::vector<Flow> findFlows(const Graph &G);

/// Whether both operands change from call to call, as q and k do.
bool multipliesActivations(const Value &Product);

/// Whether the weights are only factors on the context's operand, as a router's
/// shares are on its experts' results.
bool onlyScales(const Flow &F);

/// The version of attnquant that first understood all its spellings, from 0.
unsigned sinceOf(const Flow &F);

/// Whether an obstacle runs code that attnquant cannot see into.
bool mayHideSoftmax(const Value &Obstacle);

} // namespace attnquant

#endif // ATTNQUANT_MATCH_FLOW_H
