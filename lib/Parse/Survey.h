// Which of the project's files a unit may include, from their text alone.
// It takes well under a millisecond a file, so it suits a whole database.

#ifndef ATTNQUANT_PARSE_SURVEY_H
#define ATTNQUANT_PARSE_SURVEY_H

#include "Parse/Commands.h"
#include "Parse/Sources.h"

#include "llvm/ADT/SetVector.h"

namespace attnquant::driver {

struct Inclusion {
  /// Both are null for an -include flag.
  const InputFile *From;
  const IncludeLine *Line;
  const InputFile *To;
  /// Reached through a system include folder.
  bool System;
};

/// The users' files of one unit.
struct Reach {
  /// The source comes first; empty if it cannot be read.
  llvm::SetVector<const InputFile *> Files;
  std::vector<Inclusion> Inclusions;
  /// False if a macro names an included file, so that some may be missing.
  bool Complete = true;

  bool mayHoldAttention() const;
};

/// Follows every #include, whatever #if it is under. Of the system headers, it
/// counts those below Root.
Reach survey(const Command &Unit, Sources &Files, llvm::StringRef Root);

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_SURVEY_H
