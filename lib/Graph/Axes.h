// Follows labelled axes through the operations that move values.
//
// Ranks are often unknown in C++, so callers try each rank that is possible,
// and trust what all of them agree on.

#ifndef ATTNQUANT_GRAPH_AXES_H
#define ATTNQUANT_GRAPH_AXES_H

#include "Graph/Graph.h"

namespace attnquant {

/// One letter for each axis.
using Axes = std::string;

constexpr unsigned MaxRank = 6;
/// Grouped heads and windows give more, but then the code nearly always shows
/// it.
constexpr unsigned UsualMaxRank = 4;
/// An axis that nobody follows, and one known to have size 1.
constexpr char BatchAxis = 'b', UnitAxis = '1';

/// Replaces the '.' of a pattern by batch axes, in every way that gives Rank,
/// or any rank if that is zero. A '|' parts patterns for different ranks.
std::vector<Axes> expandPattern(llvm::StringRef Pattern, unsigned Rank);

/// The axis that an argument names, if it is constant and in range.
std::optional<unsigned> axisOf(const Value *Argument, unsigned Rank);

/// The elements of an argument, if it is a list that is written out.
std::optional<llvm::ArrayRef<const Value *>> listOf(const Value *Argument);

/// V's rank, from its inputs; zero if it is not known.
unsigned inferRank(const Value &V);

/// V's axes, given those of its first input. None if they cannot be told, or
/// if V would fail on an input of that rank.
std::optional<Axes> axesAfter(const Value &V, const Axes &Input);

/// The axes that V's first input may have had, for layout letters.
std::vector<Axes> axesBefore(const Value &V, const Axes &Output);

/// The same, for each of several possibilities.
std::set<Axes> axesBefore(const Value &V, const std::set<Axes> &Possible);

/// Whether V swaps the last two axes and nothing else, at every possible rank.
bool swapsLastTwo(const Value &V, unsigned Rank);

} // namespace attnquant

#endif // ATTNQUANT_GRAPH_AXES_H
