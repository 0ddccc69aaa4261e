// The edits that give a class its quantizers.

#ifndef ATTNQUANT_EDIT_MEMBERS_H
#define ATTNQUANT_EDIT_MEMBERS_H

#include "Edit/Edits.h"
#include "Edit/Include.h"
#include "Place/Wrap.h"
#include "Syntax/Reliance.h"

namespace attnquant {

class MemberWriter {
public:
  explicit MemberWriter(const Index &All);

  /// Declares the members that Owner lacks, with the include, and attaches them
  /// again wherever a copy loses them. Returns why not, if that cannot be done.
  std::optional<Finding> add(const Class &Owner, llvm::ArrayRef<Member> Members,
                             Edits &Out) const;

private:
  struct FileFacts {
    explicit FileFacts(const SourceFile &File);

    Includes Runtime;
    bool HasMarker;
  };

  std::optional<Finding> findObstacle(const Class &Owner) const;
  void declare(const Class &C, llvm::ArrayRef<Member> Members,
               Edits &Out) const;

  const Index &All;
  Reliance Relied;
  /// Templates of which one object has two instantiations, and where.
  std::map<ClassId, Place> Repeated;
  /// Filled on first use.
  mutable std::map<const SourceFile *, FileFacts> Files;
};

} // namespace attnquant

#endif // ATTNQUANT_EDIT_MEMBERS_H
