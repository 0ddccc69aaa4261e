// Builds Graphs by running functions on symbolic values.

#ifndef ATTNQUANT_GRAPH_BUILD_H
#define ATTNQUANT_GRAPH_BUILD_H

#include "Graph/Graph.h"
#include "Syntax/Index.h"

namespace attnquant {

/// Runs the constructors on one object, then the methods in any order, so that
/// a member carries values from each method to the others.
Graph buildClassGraph(const Index &All, const Class &C);

/// Runs the meanings that the preprocessor gave one body, as alternatives.
Graph buildFunctionGraph(const Program &Code,
                         llvm::ArrayRef<const Function *> Meanings);

} // namespace attnquant

#endif // ATTNQUANT_GRAPH_BUILD_H
