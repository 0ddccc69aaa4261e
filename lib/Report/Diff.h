// Edits as a unified diff that git apply takes.

#ifndef ATTNQUANT_REPORT_DIFF_H
#define ATTNQUANT_REPORT_DIFF_H

#include "Base/Types.h"

#include "llvm/ADT/StringRef.h"

namespace attnquant::driver {

std::string unifiedDiff(llvm::StringRef Name, const FileEdit &File);

} // namespace attnquant::driver

#endif // ATTNQUANT_REPORT_DIFF_H
