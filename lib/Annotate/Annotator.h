// An annotator looks at one graph and proposes wraps. Naming, members, edits,
// suppression, reports and --revert are common to all: see docs/annotators.md.

#ifndef ATTNQUANT_ANNOTATE_ANNOTATOR_H
#define ATTNQUANT_ANNOTATE_ANNOTATOR_H

#include "Rewrite/Index.h"
#include "Rewrite/Placement.h"
#include "Rewrite/Plan.h"

namespace attnquant {

/// A site, with either its wraps or Report.Reason.
struct Proposal {
  Site Report;
  /// Its operations, from first to last. `attnquant: off` on any stops it.
  std::vector<const Value *> Steps;
  Wraps Operands = {};
  std::vector<Finding> Findings = {};
  const Match *Attention = nullptr;
};

/// The graph of a class or a free function, and what has been proposed for it.
struct Subject {
  const Index &All;
  const PlanOptions &Options;
  const Graph &G;
  /// Null for a free function.
  const Class *Root;

  Matches Attention = {};
  std::vector<Proposal> Sites = {};
  /// About the class as a whole.
  std::vector<Finding> Findings = {};

  /// Code is judged once: in the graph of the innermost class that runs it, or
  /// of the function itself where there is no class.
  bool owns(const Frame *In) const;
  bool owns(const Flow &Way) const;
};

struct Annotator {
  /// As --ops takes it.
  llvm::StringRef Name;
  /// One that must run before it, or empty.
  llvm::StringRef Needs;
  /// Code without these operations is not even parsed.
  OpSet Concerns;
  void (*Annotate)(Subject &);
};

/// A wrap around an expression in a method or its lambdas. None if the frame
/// has no members, or the expression is no exact piece of text.
std::optional<Wrap> wrapExpression(const Frame &In, const Node &Written,
                                   const Guard *When);

/// The quantizer calls of a graph, by the value that each is given.
llvm::DenseMap<const Value *, const Value *> quantizersByInput(const Graph &G);

} // namespace attnquant

#endif // ATTNQUANT_ANNOTATE_ANNOTATOR_H
