// Compiles one unit with one set of edits after another.

#ifndef ATTNQUANT_DRIVER_TRIALS_H
#define ATTNQUANT_DRIVER_TRIALS_H

#include "Driver/Blame.h"
#include "Driver/Relations.h"
#include "Parse/Cache.h"
#include "Syntax/Program.h"

namespace attnquant::driver {

using FileEdits = std::map<std::string, FileEdit>;

class Trials {
public:
  /// The unit must have been surveyed.
  Trials(const Unit &Subject, const Program &Code, Sources &Files,
         Cache &Headers);

  /// The errors that the edits cause, at their places in the unedited files.
  /// None if the unit turns out not to compile without them either.
  Errors errorsWith(const FileEdits &Changes);

  /// The errors that come from merely including the runtime's header.
  Errors errorsWithRuntime();

  /// Why the unit does not compile as it is, once a trial has found that.
  const std::optional<CompileError> &whyBroken() const { return Broken; }

private:
  const Errors &run(const FileEdits &Changes);

  const Command &How;
  const Program &Code;
  Sources &Files;
  Scan Scanned;
  const llvm::MemoryBuffer *Header = nullptr;
  std::optional<CompileError> Broken;
  std::map<std::map<std::string, std::vector<Edit>>, Errors> Done;
};

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_TRIALS_H
