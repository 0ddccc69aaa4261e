// The layout argument of a quantizer call.

#ifndef ATTNQUANT_PLACE_LAYOUT_H
#define ATTNQUANT_PLACE_LAYOUT_H

#include "Graph/Axes.h"

namespace attnquant {

struct Layout {
  /// In the letters b, h, t and d, with '.' for any number of batch axes.
  std::string Pattern;
  /// The rank was not known, and Pattern holds for the likeliest one.
  bool IsAssumed = false;

  /// As the call spells it; empty for the default.
  std::string argument() const;
};

/// One layout for the axes that a tensor would have at each possible rank.
std::optional<Layout> summarize(const std::set<Axes> &Possible);

} // namespace attnquant

#endif // ATTNQUANT_PLACE_LAYOUT_H
