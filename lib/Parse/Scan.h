// What a unit really includes, from Clang's dependency scanner: it evaluates
// the directives and skips all other text.

#ifndef ATTNQUANT_PARSE_SCAN_H
#define ATTNQUANT_PARSE_SCAN_H

#include "Parse/Commands.h"
#include "Parse/Reach.h"

#include <memory>
#include <optional>

namespace clang {
class CompilerInvocation;
} // namespace clang

namespace attnquant::driver {

/// A LibTorch header that means the same if it is parsed ahead of the unit.
struct Prefix {
  std::string Header;
  /// The -D and -U flags that it can see, as in PreprocessorOptions::Macros.
  std::vector<std::pair<std::string, bool>> Macros;
  /// Stands for all that decides its meaning: files, macros and settings.
  std::string Key;
};

struct Scan {
  /// Null if the command is not usable.
  std::shared_ptr<clang::CompilerInvocation> Settings;
  /// What the driver said of the flags that were left out.
  std::string IgnoredFlags;
  /// Why the unit cannot be parsed, as the compiler would print it.
  std::optional<std::string> Errors;
  Reach Users;
  /// In a user's file, or in a macro from a flag or a system header.
  bool MayHoldAttention = false;
  /// The flags find the runtime's header without the tool's help.
  bool FindsRuntime = false;
  std::optional<Prefix> Shared;
};

enum class FindPrefix { Never, IfAttention, Always };

Scan scan(const Command &Unit, Sources &Files, FindPrefix When);

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_SCAN_H
