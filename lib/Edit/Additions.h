// Tells the members that attnquant gave a class from those written by hand,
// which may be spelled just the same.

#ifndef ATTNQUANT_EDIT_ADDITIONS_H
#define ATTNQUANT_EDIT_ADDITIONS_H

#include "Edit/Spelling.h"
#include "Syntax/Index.h"

namespace attnquant {

struct Additions {
  std::vector<MarkerComment> Markers;
  /// The first word of each `public:` that came with a marker.
  std::vector<const Token *> Access;
  std::vector<DeclaredMember> Members;
  /// The names of members that could be either.
  std::vector<const Token *> Doubtful;
  std::vector<DeclaredMember> ByHand;
};

/// Tokens holds at least the comments and quantizer types of one class.
/// CameWithInclude says that the class could not name a quantizer before it
/// was rewritten.
Additions findAdditions(const SourceFile &File,
                        llvm::ArrayRef<const Token *> Tokens,
                        bool CameWithInclude);
Additions findAdditions(const Index &All, const Class &C);
std::vector<Member> findAddedMembers(const Index &All, const Class &C);

} // namespace attnquant

#endif // ATTNQUANT_EDIT_ADDITIONS_H
