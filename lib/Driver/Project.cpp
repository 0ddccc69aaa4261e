#include "Driver/Project.h"

#include "Base/Paths.h"
#include "Parse/MirrorLayout.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <fmt/format.h>

using namespace llvm;

namespace attnquant::driver {
namespace {

constexpr size_t MaxBraceAlternatives = 256;

std::optional<std::string> gitTopLevel(StringRef Folder) {
  return findUpward(Folder, [](StringRef Up) { return holds(Up, ".git"); });
}

bool isBuildTree(StringRef Folder) {
  // A build among the sources does not make a build tree of them.
  return (holds(Folder, "CMakeCache.txt") &&
          !holds(Folder, "CMakeLists.txt")) ||
         holds(Folder, "meson-private") ||
         sys::path::filename(Folder) == "CMakeFiles";
}

Error compile(std::string_view Option, ArrayRef<std::string> Patterns,
              std::vector<Regex> &Compiled) {
  for (const std::string &Pattern : Patterns)
    if (std::string Problem; !Compiled.emplace_back(Pattern).isValid(Problem))
      return failure(fmt::format("{} '{}' is not a regular expression: {}",
                                 Option, Pattern, Problem));
  return Error::success();
}

bool matchesAny(ArrayRef<Regex> Patterns, StringRef Name) {
  return any_of(Patterns,
                [&](const Regex &Pattern) { return Pattern.match(Name); });
}

} // namespace

Expected<Project> Project::open(const Options &Asked) {
  Project Result;
  std::string Here = realPath(".");
  std::string Default = gitTopLevel(Here).value_or(Here);
  Result.Root = Asked.Root.empty() ? Default : realPath(Asked.Root);
  if (!sys::fs::is_directory(Result.Root))
    return failure("--root " + Asked.Root + " is not a folder");
  Result.DiffBase =
      gitTopLevel(Result.Root)
          .value_or(isBelow(Result.Root, Here) ? Here : Result.Root);

  for (StringRef Glob : Asked.Excludes) {
    Glob.consume_front("./");
    auto Pattern = GlobPattern::create(Glob.rtrim('/'), MaxBraceAlternatives);
    if (!Pattern)
      return failure(fmt::format("--exclude '{}' is not a glob: {}", Glob.str(),
                                 toString(Pattern.takeError())));
    Result.Excludes.push_back(std::move(*Pattern));
  }
  if (Error Problem = compile("--class", Asked.Classes, Result.Classes))
    return Problem;
  if (Error Problem = compile("--exclude-class", Asked.ExcludedClasses,
                              Result.ExcludedClasses))
    return Problem;
  if (Error Problem = compile("--assume-attention", Asked.AssumedAttention,
                              Result.AssumedAttention))
    return Problem;
  return Result;
}

bool Project::isExcluded(StringRef Path) const {
  // Folders above the root are the machine's, so their names do not count.
  for (; !Path.empty() && !isBelow(Root, Path);
       Path = sys::path::parent_path(Path))
    for (const GlobPattern &Pattern : Excludes)
      if (Pattern.match(Path) || Pattern.match(shorten(Path, Root)) ||
          Pattern.match(sys::path::filename(Path)))
        return true;
  return false;
}

std::optional<std::string> Project::whyLocked(StringRef Path) const {
  if (isExcluded(Path))
    return "is excluded by --exclude";
  if (!isBelow(Path, Root))
    return "is outside the root, " + Root;
  if (auto Mirror = MirrorLayout::around(Path);
      Mirror && !isBelow(Root, Mirror->Folder))
    return "is a copy in a mirror";
  for (StringRef Folder = sys::path::parent_path(Path); Folder != Root;
       Folder = sys::path::parent_path(Folder)) {
    if (isBuildTree(Folder))
      return "is in the build tree " + shorten(Folder, Root);
    if (holds(Folder, ".git"))
      return "is in the git submodule " + shorten(Folder, Root);
  }
  return std::nullopt;
}

PlanOptions Project::planOptions() const {
  PlanOptions Result;
  Result.WhyLocked = [this](const std::string &Path) {
    return whyLocked(Path);
  };
  Result.IsExcluded = [this](const std::string &Path) {
    return isExcluded(Path);
  };
  Result.IsSelected = [this](const std::string &Class) {
    return (Classes.empty() || matchesAny(Classes, Class)) &&
           !matchesAny(ExcludedClasses, Class);
  };
  Result.IsAssumedAttention = [this](const std::string &Class) {
    return matchesAny(AssumedAttention, Class);
  };
  return Result;
}

} // namespace attnquant::driver
