// Where the runtime's include stands in a file, or should.

#ifndef ATTNQUANT_EDIT_INCLUDE_H
#define ATTNQUANT_EDIT_INCLUDE_H

#include "Syntax/Source.h"

#include <climits>

namespace attnquant {

struct IncludeSurvey {
  /// The start of a line inside the include guard, outside any other #if and
  /// any scope, and before the first class of the file.
  unsigned InsertAt = 0;
  /// The first line that is as attnquant writes it, if the file has one.
  Range Own = {};
  /// From here on, the file can name TensorQuantizer even without that line.
  unsigned ProvidedAt = UINT_MAX;

  bool hasOwnBefore(unsigned Offset) const {
    return !Own.empty() && Own.Begin < Offset;
  }
};

class Includes {
public:
  explicit Includes(const SourceFile &File);

  /// Leaves out what any #if holds, but for a guard around Offset.
  const IncludeSurvey &seenFrom(unsigned Offset) const {
    return Offset < GuardEnd ? InGuard : AfterGuard;
  }

private:
  IncludeSurvey InGuard, AfterGuard;
  unsigned GuardEnd = 0;
};

} // namespace attnquant

#endif // ATTNQUANT_EDIT_INCLUDE_H
