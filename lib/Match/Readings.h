// Which axis of the scores comes from which operand, step by step.
//
// C++ rarely shows a rank or a length, so the code can be read in several ways.
// All are followed. An operand is k only if the best readings that make sense
// at the second product agree on it.

#ifndef ATTNQUANT_MATCH_READINGS_H
#define ATTNQUANT_MATCH_READINGS_H

#include "Match/Equation.h"

namespace attnquant {

struct Reading {
  Axes Labels;
  /// Of the product's result.
  unsigned Rank = 0;
  /// How much it assumes that the code does not show.
  unsigned Doubts = 0;
  /// The label of the softmax's axis; zero if that is not known.
  char Normalized = 0;
  /// The right operand is a vector.
  bool IsVector = false;
  /// A reshape has merged the batch into a token axis, and not yet undone that.
  bool IsFolded = false;

  unsigned doubts() const { return Doubts + IsFolded; }
  bool operator==(const Reading &) const = default;
};

/// Empty once the axes are lost.
using Readings = std::vector<Reading>;

Readings readProduct(const Value &Score);

/// The readings after V, whose first input they describe.
Readings readMove(const Value &Score, const Readings &Before, const Value &V);

/// After a reshape to the shape that the scores had earlier.
Readings readRestore(const Readings &Before, const Readings &Earlier);

/// For alternatives in the code, each of which may run.
void addReadings(Readings &To, const Readings &More);

/// Notes the axis. Returns the operand whose tokens lie along it, if known.
std::optional<unsigned> readSoftmax(Readings &All, const Value *Axis);

/// The readings of Product's result, if it sums over heads and not tokens.
std::optional<Readings> readHeadMix(const Readings &All, const Value &Product,
                                    unsigned Side);

/// What the second product does to the scores.
struct Summation {
  enum Extents { Unknown, NoTokens, OtherTokens, NormalizedTokens };
  Extents Over = Unknown;
  /// The operand of the first product whose tokens it sums over, if proved.
  std::optional<unsigned> KeySide = {};
  bool HasVectorQuery = false;
  /// Each query has values of its own.
  bool IsPerQuery = false;
};

Summation readContext(const Value &Score, const Readings &All,
                      const Value &Context, unsigned Side);

/// Keeps the items that pass, unless none does.
template <typename T, typename Test>
bool narrow(std::vector<T> &Items, Test Passes) {
  if (llvm::none_of(Items, Passes))
    return false;
  llvm::erase_if(Items, std::not_fn(Passes));
  return true;
}

} // namespace attnquant

#endif // ATTNQUANT_MATCH_READINGS_H
