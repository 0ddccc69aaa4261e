// Where the runtime's include stands in a file, or should.

#ifndef ATTNQUANT_EDIT_INCLUDE_H
#define ATTNQUANT_EDIT_INCLUDE_H

#include "Syntax/Source.h"

namespace attnquant {

struct IncludeSurvey {
  /// The start of a line inside the include guard, outside any other #if and
  /// any scope, and before the first class of the file.
  unsigned InsertAt = 0;
  /// The line that attnquant writes, if the file has it.
  Range Own = {};
  /// The file can name TensorQuantizer as it is.
  bool IsProvided = false;
};

/// Looks at the text before Limit.
IncludeSurvey surveyIncludes(const SourceFile &File, unsigned Limit);

} // namespace attnquant

#endif // ATTNQUANT_EDIT_INCLUDE_H
