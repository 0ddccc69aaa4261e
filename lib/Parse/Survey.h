// Which of the project's files a unit may include, from their text alone.
// It takes well under a millisecond a file, so it suits a whole database.

#ifndef ATTNQUANT_PARSE_SURVEY_H
#define ATTNQUANT_PARSE_SURVEY_H

#include "Parse/Commands.h"
#include "Parse/Reach.h"

namespace attnquant::driver {

/// Follows every #include, whatever #if it is under. Of the system headers, it
/// counts those below Root that are not the compiler's own. Where the text does
/// not tell which file is meant, it adds what the much slower scanner finds.
Reach survey(const Command &Unit, Sources &Files, llvm::StringRef Root);

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_SURVEY_H
