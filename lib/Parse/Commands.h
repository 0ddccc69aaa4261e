// How each source is compiled: from a compilation database, or from flags.

#ifndef ATTNQUANT_PARSE_COMMANDS_H
#define ATTNQUANT_PARSE_COMMANDS_H

#include "llvm/Option/ArgList.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace clang::tooling {
class CompilationDatabase;
} // namespace clang::tooling

namespace attnquant::driver {

enum class Language { Cxx, Cuda, Other };

struct Command {
  /// The real path of the source; the original, if a mirror's copy is compiled.
  std::string File;
  std::string Directory;
  /// The compiler first. Response files are expanded.
  std::vector<std::string> Arguments;
  Language Kind = Language::Cxx;
  /// The mirror that the build compiles the file from, if any.
  std::string Mirror = {};
  /// The CMake target that it belongs to, if that can be told.
  std::string Target = {};
  /// The flags are those of a similar file.
  bool Guessed = false;
  /// Why the command cannot be used, if so.
  std::string Problem = {};

  /// What follows the compiler, as Clang reads it. It points into Arguments.
  llvm::opt::InputArgList flags() const;
};

bool isHeader(llvm::StringRef Path);

class Commands {
public:
  /// Reads the database that Database names. With neither a database nor
  /// Flags, looks for one in the usual build folders of Near and their parents.
  /// Flags given with a database are added to its commands.
  static llvm::Expected<Commands>
  load(llvm::StringRef Database,
       const std::optional<std::vector<std::string>> &Flags,
       llvm::ArrayRef<std::string> Near);

  Commands(Commands &&) noexcept;
  ~Commands();

  const std::vector<Command> &listed() const { return Listed; }
  /// The database's file; empty if there are only flags.
  const std::string &path() const { return Path; }
  /// The command for a file that is not listed.
  Command unlisted(const std::string &File) const;

private:
  Commands();
  llvm::Error read();

  std::string Path;
  std::vector<std::string> Flags;
  std::vector<Command> Listed;
  std::unique_ptr<clang::tooling::CompilationDatabase> Similar;
};

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_COMMANDS_H
