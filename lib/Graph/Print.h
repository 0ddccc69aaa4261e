// A graph as text, for tests and for a debugger.

#ifndef ATTNQUANT_GRAPH_PRINT_H
#define ATTNQUANT_GRAPH_PRINT_H

#include "Graph/Graph.h"

namespace attnquant {

/// As in `%5 = Product "lc,cr->lr" (%0, %4) rank 2 activation`. Constants stand
/// in the place of their numbers.
std::string print(const Value &V);

/// One line for each tensor.
std::string print(const Graph &G);

} // namespace attnquant

#endif // ATTNQUANT_GRAPH_PRINT_H
