// An annotator looks at one graph and proposes wraps. Naming, members, edits,
// suppression, reports and --revert are common to all: see docs/annotators.md.

#ifndef ATTNQUANT_ANNOTATE_ANNOTATOR_H
#define ATTNQUANT_ANNOTATE_ANNOTATOR_H

#include "Annotate/Claims.h"
#include "Annotate/Writers.h"
#include "Base/PlanOptions.h"
#include "Place/Placement.h"
#include "Syntax/Index.h"

namespace attnquant {

/// A site, with either its wraps or Report.Reason.
struct Proposal {
  Site Report;
  /// Its operations, from first to last. `attnquant: off` on any stops it.
  std::vector<const Value *> Steps;
  Wraps Operands = {};
  std::vector<Finding> Findings = {};
  const Match *Attention = nullptr;
  /// Sites are numbered by this first, so that one which a later version finds
  /// renames no other.
  unsigned Since = 0;
  Packing Packed = {};
};

/// The graph of a class or a free function, and what has been proposed for it.
struct Subject {
  const Index &All;
  const PlanOptions &Options;
  const Graph &G;
  /// A class, or the body of a free function.
  const Class *Root;
  const Claims &Claimed;
  /// The member of that name that an earlier run gave a class or its bases.
  llvm::function_ref<std::optional<Member>(const Class &, llvm::StringRef Name)>
      AddedMember;

  Writers &Outside;
  /// Those of G, for branches that the code does not spell.
  std::deque<Guard> &Guards;

  Matches Attention = {};
  /// For the calls of quantizers at a cache, the layouts that they may see.
  std::map<const Value *, std::set<Axes>> CacheLayouts = {};
  std::vector<Proposal> Sites = {};
  /// Wraps that version 0.1 wrote and this one does not. They keep their names.
  std::vector<Wraps> Retired = {};
  /// About the class as a whole.
  std::vector<Finding> Findings = {};

  /// Code is judged once: in the graph of the innermost class that runs it, or
  /// where there is none, of the innermost function that is no mere helper.
  bool owns(const Frame *In) const;
  bool owns(const Flow &Way) const;
};

struct Annotator {
  /// As --ops takes it.
  llvm::StringRef Name;
  /// One that must run before it, or empty.
  llvm::StringRef Needs = {};
  /// Code without these operations is not even parsed.
  OpSet Concerns;
  /// The names of its members without a prefix, so that --revert knows them.
  /// One that starts with "_" is an ending.
  std::vector<llvm::StringRef> Members;
  void (*Annotate)(Subject &);
};

/// An annotator's file defines one of these, and no other file names it.
struct Registration {
  explicit Registration(Annotator New);
};

/// By name.
const std::map<llvm::StringRef, Annotator> &allAnnotators();

/// Those named, each after the one that it needs.
std::vector<const Annotator *>
chooseAnnotators(llvm::ArrayRef<std::string> Names);
OpSet wantedOps(llvm::ArrayRef<std::string> Names);

/// Whether some annotator could have given a member this name.
bool isGeneratedName(llvm::StringRef Name);

/// The quantizer calls of a graph, by the value that each is given.
llvm::DenseMap<const Value *, const Value *> quantizersByInput(const Graph &G);

} // namespace attnquant

#endif // ATTNQUANT_ANNOTATE_ANNOTATOR_H
