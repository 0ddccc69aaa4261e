// The layout argument of a quantizer call.

#ifndef ATTNQUANT_PLACE_LAYOUT_H
#define ATTNQUANT_PLACE_LAYOUT_H

#include "Graph/Axes.h"

namespace attnquant {

struct Layout {
  /// In the letters b, h, t and d, with '.' for any number of batch axes; or
  /// one for each rank, with '|' between them.
  std::string Pattern;
  /// Of queries, where a single one may have no token axis.
  bool MayBeSingle = false;

  /// Whether it holds for all the possibilities of some rank.
  bool fits(const std::set<Axes> &Possible) const;
  /// As the call spells it; empty for the default.
  std::string argument() const;
};

/// One layout for the axes that a tensor would have at each possible rank.
std::optional<Layout> summarize(const std::set<Axes> &Possible,
                                bool MayBeSingle = false);

} // namespace attnquant

#endif // ATTNQUANT_PLACE_LAYOUT_H
