// All that is kept of the calls of one quantizer.
#pragma once

#include "compare/channels.h"
#include "compare/probe.h"

namespace attnquant::detail {

struct Tally {
  Tally() = default;
  /// Of one call, without its padding and its exact tokens.
  Tally(const ProbedCall& call, const State& state);

  void merge(Tally other);

  bool was_called() const {
    return largest_input.has_value();
  }

  struct Shape {
    std::vector<int64_t> sizes;
    at::ScalarType dtype;
    int64_t head_axes;
    ChannelAxes axes;
  };

  std::optional<Shape> largest_input;
  /// Of several places the first in the source, whichever ran first.
  std::source_location caller;
  int64_t calls = 0;
  ChannelTable table;
  double rounded = 0;
  double clipped = 0;
  double flushed = 0;

 private:
  void count_extremes(
      const ProbedCall& call, const State& state, const at::Tensor& is_real);
};

} // namespace attnquant::detail
