// The report for programs. docs/cli.md describes the format.

#ifndef ATTNQUANT_REPORT_JSON_H
#define ATTNQUANT_REPORT_JSON_H

#include "Base/Types.h"

#include "llvm/ADT/StringRef.h"

namespace attnquant::driver {

/// Files below Root are named from there.
std::string jsonReport(const Plan &Result, llvm::StringRef Root);

} // namespace attnquant::driver

#endif // ATTNQUANT_REPORT_JSON_H
