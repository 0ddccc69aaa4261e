// The text that attnquant inserts, and how to recognize it again.

#ifndef ATTNQUANT_EDIT_SPELLING_H
#define ATTNQUANT_EDIT_SPELLING_H

#include "Place/Wrap.h"
#include "Syntax/Index.h"

namespace attnquant {

constexpr llvm::StringLiteral IncludeLine =
    "#include <attnquant/tensor_quantizer.h>";
constexpr llvm::StringLiteral Marker = "Added by attnquant.";
/// Follows Marker where the user had the include, which --revert then keeps.
constexpr llvm::StringLiteral KeepInclude = "The include was already here.";
constexpr llvm::StringLiteral CaptureMarker = "/*attnquant*/";

/// Set 0 has no prefix.
std::string prefixed(unsigned Set, llvm::StringRef Name);
std::string memberDeclaration(const Member &M);
std::string attachStatement(const Member &M);
bool isQuantizerType(const Token &T);

/// The bytes of the tokens that spell Text from First on, however they are
/// spaced; empty if they spell something else.
Range matchTokens(const SourceFile &File, const Token &First,
                  llvm::StringRef Text);

/// A marker comment and the members under it.
struct AddedBlock {
  Range Comment;
  /// The `public:` after the comment, if there is one.
  Range Access;
  std::vector<std::pair<Member, Range>> Members;
};

std::vector<AddedBlock> findAddedBlocks(const Index &All, const Class &C);
std::vector<Member> findAddedMembers(const Index &All, const Class &C);

} // namespace attnquant

#endif // ATTNQUANT_EDIT_SPELLING_H
