// Wraps that would compile, and change the program before any recipe is
// applied.

#ifndef ATTNQUANT_PLACE_HAZARDS_H
#define ATTNQUANT_PLACE_HAZARDS_H

#include "Place/Wrap.h"
#include "Syntax/Index.h"

namespace attnquant {

class Hazards {
public:
  Hazards(const Index &All, const Graph &G);

  /// Why a new wrap must not be written, if so.
  std::optional<Finding> check(const Wrap &W) const;

private:
  const Graph &G;
  /// Code that runs before its class's last members are constructed.
  llvm::DenseSet<const Routine *> Early;
};

} // namespace attnquant

#endif // ATTNQUANT_PLACE_HAZARDS_H
