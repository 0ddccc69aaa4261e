// Where a mirror keeps its copies, and the way back to the originals.

#ifndef ATTNQUANT_PARSE_MIRRORLAYOUT_H
#define ATTNQUANT_PARSE_MIRRORLAYOUT_H

#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>

namespace attnquant::driver {

/// tool/cmake/attnquant-rewrite.cmake computes the same paths and marker.
struct MirrorLayout {
  std::string Folder;
  std::string Root;

  /// The mirror that Path lies in, known by its marker file.
  static std::optional<MirrorLayout> around(llvm::StringRef Path);

  std::string copyOf(llvm::StringRef Original) const;
  std::string originalOf(llvm::StringRef Copy) const;
  std::string markerPath() const;
  std::string markerText() const;
};

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_MIRRORLAYOUT_H
