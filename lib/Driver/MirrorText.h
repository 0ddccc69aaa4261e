// The text of a mirror's copy.

#ifndef ATTNQUANT_DRIVER_MIRRORTEXT_H
#define ATTNQUANT_DRIVER_MIRRORTEXT_H

#include "Base/Types.h"

#include "llvm/ADT/StringRef.h"

namespace attnquant::driver {

/// Applies the edits, with #line directives that give each of the user's lines
/// its own file name and number.
std::string withLineMarks(llvm::StringRef Path, const FileEdit &File);

/// Whether Text starts as withLineMarks starts it for this file.
bool isCopyOf(llvm::StringRef Path, llvm::StringRef Text);

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_MIRRORTEXT_H
