// How many real tokens a quantizer's sequences came to, which is what their
// bits depend on.
#pragma once

#include "model/probe.h"
#include "scheme/footprint.h"

#include <map>
#include <optional>
#include <tuple>

namespace attnquant::detail {

/// 1 for a shape without a token axis.
int64_t tokens_in(at::IntArrayRef sizes);

/// A cache counts once, at the length that it had in the end.
class Lengths {
 public:
  /// `padding` is the mean for each sequence of the call. `grows` tells whether
  /// the quantizer's inputs are known to go on from one another.
  void add(const ProbedCall& call, double padding, bool grows);
  /// No later call goes on from the earlier ones.
  void end_run();

  /// Of them all.
  Footprint footprint(const Setting& setting) const;
  int64_t longest() const;

 private:
  /// Sizes, dtype and head axes.
  using Shape = std::tuple<std::vector<int64_t>, at::ScalarType, int64_t>;

  /// How often each has occurred.
  std::map<Shape, int64_t> counts_;
  /// The latest, which the next call may replace.
  std::optional<Shape> open_;
  int64_t open_tokens_ = 0;
  double open_padding_ = 0;
};

} // namespace attnquant::detail
