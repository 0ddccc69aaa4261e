// One step from a value to the sources of its tokens. Unlike Graph/Axes.h it
// never takes a view that splits or joins a token's channels for harmless.

#ifndef ATTNQUANT_MATCH_STEPS_H
#define ATTNQUANT_MATCH_STEPS_H

#include "Graph/Axes.h"

namespace attnquant {

constexpr const char *LostAxes =
    "its axes could not be followed back to the write";

/// In the default layout, the last of several batch axes holds the heads.
void nameHeadAxis(Axes &Labels);

/// What is known of the tokens that are being followed, at one value.
struct Trail {
  /// Empty once they are lost. A capital letter is an axis on which only one
  /// entry is wanted: A for the first.
  Axes Labels = {};
  /// The same for the lists around the tensor, the outermost last; '*' for any.
  std::string Picks = {};
  /// Paging shows between the product and the latest write.
  enum Stages { Read, Regrouped, Stored } Stage = Read;

  /// A loop takes this token out of several, to write them one by one.
  bool IsOneOfMany = false;

  bool isLost() const { return Labels.empty(); }
  /// In layout letters alone.
  Axes layout() const;

  auto operator<=>(const Trail &) const = default;
};

struct Step {
  llvm::SmallVector<std::pair<const Value *, Trail>, 4> Sources;
  /// False if the value cannot have these axes.
  bool Fits = true;
  /// Why the tokens of a cache cannot be followed any further.
  const char *Obstacle = nullptr;
};

Step stepBack(const Value &V, const Trail &T, bool HoldsPast);

} // namespace attnquant

#endif // ATTNQUANT_MATCH_STEPS_H
