// What the command line asks for. docs/cli.md describes each option.

#ifndef ATTNQUANT_DRIVER_OPTIONS_H
#define ATTNQUANT_DRIVER_OPTIONS_H

#include <optional>
#include <string>
#include <vector>

namespace attnquant::driver {

struct Options {
  std::vector<std::string> Files;
  /// What follows "--", if it is there.
  std::optional<std::vector<std::string>> Flags;
  std::string Database;

  bool InPlace = false;
  bool Check = false;
  bool Print = false;
  bool Revert = false;
  bool Explain = false;
  bool Strict = false;
  std::string OutputDir;
  std::string Stamp;
  std::string ExportFixes;
  std::string Report;

  std::string Root;
  std::vector<std::string> Excludes;
  std::vector<std::string> Classes;
  std::vector<std::string> ExcludedClasses;
  std::vector<std::string> AssumedAttention;
  std::vector<std::string> Ops = {"attention"};
  bool KvAtCache = false;
  bool Pack = false;

  /// Zero for one a core.
  unsigned Jobs = 0;
  /// Empty for no cache.
  std::string CacheDir;

  /// From attnquant_rewrite: all targets that end up in a program with the
  /// mirror's objects. The database tells which of their sources are mirrored.
  std::vector<std::string> CMakeTargets;
};

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_OPTIONS_H
