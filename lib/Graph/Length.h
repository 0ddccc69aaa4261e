// What the code shows about the length of an axis.

#ifndef ATTNQUANT_GRAPH_LENGTH_H
#define ATTNQUANT_GRAPH_LENGTH_H

#include "Graph/Graph.h"

namespace attnquant {

class Length {
public:
  /// Of one axis of a tensor that is taken to have that rank.
  static Length of(const Value &Tensor, unsigned Rank, unsigned Axis);
  /// Of one of the sizes that a reshape is given.
  static Length of(const Value &Size);

  /// What made the tensor fails at that rank, or names its axes by variables.
  bool isDoubtful() const { return IsDoubtful; }
  bool isOne() const { return IsOne; }
  bool isMany() const { return IsMany; }
  /// False also where nothing is known.
  bool equals(const Length &Other) const;

  /// Adds what is known of a length that is the same.
  void merge(const Length &Same);

private:
  static Length trace(const Value *At, unsigned Rank, unsigned Axis,
                      unsigned &Steps);
  static Length measure(const Value &Size, unsigned &Steps);

  bool IsDoubtful = false, IsOne = false, IsMany = false;
  /// A tensor and its axis, a variable and zero, or null and a constant.
  llvm::SmallVector<std::pair<const Value *, int64_t>, 8> Names;
};

} // namespace attnquant

#endif // ATTNQUANT_GRAPH_LENGTH_H
