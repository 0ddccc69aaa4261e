// Edits as the YAML that clang-apply-replacements takes.

#ifndef ATTNQUANT_REPORT_FIXES_H
#define ATTNQUANT_REPORT_FIXES_H

#include "Base/Types.h"

namespace attnquant::driver {

std::string exportFixes(const Plan &Result);

} // namespace attnquant::driver

#endif // ATTNQUANT_REPORT_FIXES_H
