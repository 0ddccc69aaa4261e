// The text of a file after its edits.

#ifndef ATTNQUANT_REPORT_APPLY_H
#define ATTNQUANT_REPORT_APPLY_H

#include "Base/Types.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace attnquant::driver {

/// Original is the part of the file that starts at offset Start.
std::string applyEdits(llvm::StringRef Original, llvm::ArrayRef<Edit> Edits,
                       unsigned Start = 0);

} // namespace attnquant::driver

#endif // ATTNQUANT_REPORT_APPLY_H
