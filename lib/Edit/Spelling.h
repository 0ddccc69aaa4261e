// The text that attnquant inserts, and how to recognize it again, however it
// has been formatted since.

#ifndef ATTNQUANT_EDIT_SPELLING_H
#define ATTNQUANT_EDIT_SPELLING_H

#include "Place/Wrap.h"
#include "Syntax/Source.h"

namespace attnquant {

constexpr llvm::StringLiteral IncludeLine =
    "#include <attnquant/tensor_quantizer.h>";
constexpr llvm::StringLiteral PackableHeader = "<attnquant/packable.h>";
constexpr llvm::StringLiteral Marker = "Added by attnquant.";
/// Follows Marker where the user had the include, which --revert then keeps.
constexpr llvm::StringLiteral KeepInclude = "The include was already here.";
constexpr llvm::StringLiteral StaticMacro = "ATTNQUANT_STATIC";
constexpr llvm::StringLiteral CaptureMarker = "/*attnquant*/";

/// Set 0 has no prefix.
std::string prefixed(unsigned Set, llvm::StringRef Name);
/// Undoes prefixed().
std::pair<unsigned, llvm::StringRef> splitPrefix(llvm::StringRef Name);
std::string memberDeclaration(const Member &M);
std::string attachStatement(const Member &M);
bool isQuantizerType(const Token &T);
/// Whether a marker or a quantizer's type belongs to a static declaration.
bool isStatic(const SourceFile &File, const Token &T);
/// The name that is declared with this quantizer's type; null if none is.
const Token *declaredName(const SourceFile &File, const Token &Type);

/// The bytes of the tokens that spell Text from First on, whatever space and
/// comments are between them; empty if they spell something else. In Text,
/// `""` stands for any string, also in several pieces.
Range matchTokens(const SourceFile &File, const Token &First,
                  llvm::StringRef Text);

struct DeclaredMember {
  Member Is;
  Range Bytes;
};

/// The member whose type is named by Type, if it is spelled as attnquant would.
std::optional<DeclaredMember> readMember(const SourceFile &File,
                                         const Token &Type);

struct MarkerComment {
  /// Whole comments, or words of one that a formatter has joined with another.
  std::vector<Range> Pieces;
  /// All of Pieces are whole comments.
  bool StandsAlone = true;
  bool KeepsInclude = false;
};

/// The marker whose word "attnquant." is in this token, if there is one.
std::optional<MarkerComment> readMarker(const SourceFile &File, const Token &T);

} // namespace attnquant

#endif // ATTNQUANT_EDIT_SPELLING_H
