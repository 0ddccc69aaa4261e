// All that is kept of the calls of one quantizer.
#pragma once

#include "measure/channels.h"
#include "measure/lengths.h"
#include "model/probe.h"
#include "scheme/footprint.h"

namespace attnquant::detail {

struct Tally {
  Tally() = default;
  /// Of one call, without its padding and its exact tokens.
  Tally(const ProbedCall& call, const State& state);

  void merge(Tally other);

  bool was_called() const {
    return largest_input.has_value();
  }
  /// Both of its largest input.
  Footprint footprint(
      const Setting& setting, std::optional<int64_t> context) const;
  int64_t most_tokens() const;

  struct Shape {
    std::vector<int64_t> sizes;
    at::ScalarType dtype;
    int64_t head_axes;
    ChannelAxes axes;
  };

  std::optional<Shape> largest_input;
  /// Of several places the first in the source, whichever ran first.
  Caller caller;
  int64_t calls = 0;
  /// Of a single call: the mean padding of its sequences.
  double padding = 0;
  /// Filled in by the Recorder, call by call.
  Lengths lengths;
  ChannelTable table;
  double rounded = 0;
  double clipped = 0;
  double flushed = 0;
};

} // namespace attnquant::detail
