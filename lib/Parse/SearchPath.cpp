#include "Parse/SearchPath.h"

#include "Base/Paths.h"
#include "Parse/Invocation.h"

#include "clang/Driver/Options.h"
#include "clang/Frontend/CompilerInvocation.h"
#include "clang/Lex/HeaderSearchOptions.h"
#include "clang/Lex/PreprocessorOptions.h"
#include "llvm/Support/FileSystem.h"

#include <map>
#include <mutex>

using namespace llvm;
using namespace clang::driver::options;
namespace frontend = clang::frontend;

namespace attnquant::driver {
namespace {

using Kind = SearchFolder::Kind;

/// Keeps the flags that steer the search. So a target's sources ask once, and
/// the rest of a command, which may be nvcc's, cannot upset the driver.
Command searchCommand(const Command &Unit) {
  opt::InputArgList Flags = Unit.flags();
  opt::ArgStringList Words;
  for (const opt::Arg *Flag : Flags.filtered(
           OPT_IncludePath_Group, OPT_F, OPT_Wp_COMMA, OPT_Xpreprocessor,
           OPT_Xclang, OPT__sysroot_EQ, OPT_stdlib_EQ, OPT_target,
           OPT_gcc_toolchain, OPT_gcc_install_dir_EQ, OPT_config,
           OPT_no_default_config, OPT_B))
    Flag->render(Flags, Words);
  Command Result{Unit.Kind == Language::Other ? "any.c" : "any.cpp",
                 Unit.Directory,
                 {Unit.Arguments.front()}};
  Result.Kind = Unit.Kind == Language::Other ? Unit.Kind : Language::Cxx;
  append_range(Result.Arguments, Words);
  if (Unit.Kind == Language::Other)
    Result.Arguments.emplace_back("-std=gnu17");
  Result.Arguments.push_back(Result.File);
  return Result;
}

/// Empty for the folders of another language.
std::optional<Kind> kindOf(frontend::IncludeDirGroup Group, bool IsCxx,
                           bool IsGiven) {
  switch (Group) {
  case frontend::Quoted:
    return Kind::Quoted;
  case frontend::Angled:
    return Kind::Angled;
  case frontend::System:
  case frontend::ExternCSystem:
    return IsGiven ? Kind::System : Kind::Compilers;
  case frontend::CSystem:
  case frontend::CXXSystem:
    if (IsCxx != (Group == frontend::CXXSystem))
      return std::nullopt;
    return Kind::System;
  case frontend::After:
    return Kind::System;
  default:
    return std::nullopt;
  }
}

SearchPath askDriver(const Command &How) {
  SearchPath Result;
  std::string Ignored;
  auto Settings = expectedToOptional(makeInvocation(How, Ignored));
  if (!Settings)
    return Result;
  Result.Forced = (*Settings)->getPreprocessorOpts().Includes;

  const clang::HeaderSearchOptions &Search = (*Settings)->getHeaderSearchOpts();
  auto Entries = Search.UserEntries;
  // System folders of all groups are tried in the order in which they come.
  std::ranges::stable_sort(Entries, {}, [](const auto &Entry) {
    return Entry.Group == frontend::After
               ? Entry.Group
               : std::min(Entry.Group, frontend::System);
  });
  std::vector<std::string> Given = How.flags().getAllArgValues(OPT_isystem);
  for (const auto &Entry : Entries) {
    auto Is = kindOf(Entry.Group, (*Settings)->getLangOpts().CPlusPlus,
                     is_contained(Given, Entry.Path));
    if (!Is)
      continue;
    std::string Path = joinPath(
        How.Directory,
        Entry.IgnoreSysRoot ? Entry.Path : Search.Sysroot + Entry.Path);
    if (!Entry.IsFramework && !sys::fs::is_regular_file(Path))
      Result.Folders.push_back({Path, *Is});
    else if (*Is < Kind::System)
      Result.OnlyFolders = false;
  }

  // Compilers ignore an -I that names one of their system folders.
  StringSet<> System;
  for (const SearchFolder &Folder : Result.Folders)
    if (Folder.Is >= Kind::System)
      System.insert(realPath(Folder.Path));
  std::erase_if(Result.Folders, [&](const SearchFolder &Folder) {
    return Folder.Is == Kind::Angled && System.contains(realPath(Folder.Path));
  });
  return Result;
}

} // namespace

const SearchPath &searchPathOf(const Command &Unit) {
  static std::mutex Lock;
  static std::map<std::pair<std::string, std::vector<std::string>>, SearchPath>
      Known;
  Command How = searchCommand(Unit);
  std::lock_guard Guard(Lock);
  auto [It, IsNew] = Known.try_emplace({How.Directory, How.Arguments});
  if (IsNew)
    It->second = askDriver(How);
  return It->second;
}

} // namespace attnquant::driver
