// Finds a program's attention, and where each site would be wrapped.

#ifndef ATTNQUANT_PLAN_SITES_H
#define ATTNQUANT_PLAN_SITES_H

#include "Place/Placement.h"
#include "Plan/Leads.h"
#include "Plan/Plan.h"

namespace attnquant {

struct FoundSite {
  Site Report;
  const Class *Owner = nullptr;
  /// One for each way of calls that leads to it. Empty if it is skipped.
  std::vector<Wraps> Runs;
  /// As in Proposal.
  unsigned Since = 0;
  /// Only there to keep its names from other sites: see Subject::Retired.
  bool IsRetired = false;
  Packing Packed = {};

  void skip(Finding Reason);
};

struct FoundSites {
  std::vector<FoundSite> Sites;

  /// Those that are not a site's reason for being skipped.
  std::vector<Finding> Findings;
  /// The sites point into these.
  std::deque<Graph> Graphs;
};

/// What the user asked to leave alone.
class Exclusions {
public:
  Exclusions(const Program &Code, const PlanOptions &Options)
      : Code(Code), Options(Options) {}

  /// Owner may be null.
  std::optional<Finding> check(const Class *Owner, const SourceFile &File,
                               unsigned Offset) const;

private:
  const Program &Code;
  const PlanOptions &Options;
};

FoundSites findSites(const Index &All, const PlanOptions &Options,
                     Leads &Wanted);

} // namespace attnquant

#endif // ATTNQUANT_PLAN_SITES_H
