// The users' files of one unit, and how they are found.

#ifndef ATTNQUANT_PARSE_REACH_H
#define ATTNQUANT_PARSE_REACH_H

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

/// What a __has_include finds.
struct ProbeResult {
  const Probe *Asked;
  /// Empty if it finds nothing that depends on where its own file lies.
  std::string Path;
};

struct Reach {
  /// The source comes first; empty if it cannot be read.
  llvm::SetVector<const InputFile *> Files;
  std::vector<Inclusion> Inclusions;
  std::vector<ProbeResult> Probes;
};

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_REACH_H
