#ifndef ATTNQUANT_BASE_KNOWN_H
#define ATTNQUANT_BASE_KNOWN_H

#include "llvm/Support/ErrorHandling.h"

#include <optional>

namespace attnquant {

/// The value of an optional that an earlier step has set. clang-tidy takes `*`
/// and `value()` only beside a test in the same function.
template <typename T> const T &known(const std::optional<T> &Optional) {
  if (!Optional)
    llvm::report_fatal_error("attnquant used a value that it had not computed");
  return *Optional;
}

} // namespace attnquant

#endif // ATTNQUANT_BASE_KNOWN_H
