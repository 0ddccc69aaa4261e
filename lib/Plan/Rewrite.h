// The edits of each class, kept apart so that any class can still be left out.

#ifndef ATTNQUANT_PLAN_REWRITE_H
#define ATTNQUANT_PLAN_REWRITE_H

#include "Edit/Members.h"
#include "Plan/Sites.h"

namespace attnquant {

using ClassSet = llvm::DenseSet<const Class *>;

/// A class that is left out takes its sites with it, and so their wraps and
/// members in every other class. All other wraps keep their names.
class Rewrite {
public:
  /// Names the sites' wraps. The arguments must outlive this object.
  Rewrite(const Index &All, const PlanOptions &Options,
          llvm::MutableArrayRef<FoundSite> Sites);

  /// The classes that hold the sites' quantizers, bases first.
  llvm::ArrayRef<const Class *> owners() const { return Owners; }

  /// What the owners among Of need, if those in Without are left out too.
  Edits edits(llvm::ArrayRef<const Class *> Of,
              const ClassSet &Without = {}) const;

  void refuse(const Class &Owner, const Finding &Reason);

private:
  struct Share {
    std::vector<FoundSite *> Sites;
    std::vector<Member> Members;
    /// For all of Sites.
    Edits Whole;
    bool IsRefused = false;
  };

  void add(const Class &Owner, Share &Its);
  std::optional<Finding> write(const Class &Owner,
                               llvm::ArrayRef<FoundSite *> Sites,
                               Edits &Out) const;
  std::optional<Finding> checkFiles(const Class &Owner,
                                    const Edits &Planned) const;

  const Index &All;
  const PlanOptions &Options;
  MemberWriter Writer;
  std::vector<const Class *> Owners;
  std::map<const Class *, Share> Shares;
};

} // namespace attnquant

#endif // ATTNQUANT_PLAN_REWRITE_H
