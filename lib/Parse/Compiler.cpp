#include "Parse/Compiler.h"

#include "Base/Paths.h"
#include "Parse/Toolchain.h"

#include "clang/Driver/Options.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

#include <map>
#include <mutex>
#include <unistd.h>

using namespace llvm;
using namespace clang::driver::options;

namespace attnquant::driver {
namespace {

std::vector<std::string> questionFor(const Command &Unit) {
  std::vector<std::string> Words = {compilerOf(Unit)};
  opt::InputArgList Flags = Unit.flags();
  for (const opt::Arg *Flag :
       Flags.filtered(OPT__sysroot_EQ, OPT_isysroot, OPT_B, OPT_gcc_toolchain,
                      OPT_gcc_install_dir_EQ, OPT_stdlib_EQ, OPT_target,
                      OPT_m32, OPT_m64, OPT_nostdinc, OPT_nostdincxx,
                      OPT_nostdlibinc, OPT_config, OPT_no_default_config)) {
    opt::ArgStringList Rendered;
    Flag->render(Flags, Rendered);
    append_range(Words, Rendered);
    // The compiler does not run in the unit's folder.
    if (is_contained({OPT__sysroot_EQ, OPT_isysroot, OPT_B, OPT_gcc_toolchain,
                      OPT_gcc_install_dir_EQ},
                     Flag->getOption().getID())) {
      StringRef Path = Flag->getValue();
      Words.back().replace(Words.back().size() - Path.size(), Path.size(),
                           joinPath(Unit.Directory, Path));
    }
  }
  Words.insert(Words.end(), {"-E", "-dM", "-v", "-x",
                             Unit.Kind == Language::Other ? "c" : "c++", "-"});
  return Words;
}

/// Our Clang reads CPATH and the like itself, and tells such folders from the
/// system's. DEPENDENCIES_OUTPUT would make GCC write a file.
std::vector<StringRef> plainEnvironment() {
  std::vector<StringRef> Variables = {"LC_ALL=C"};
  for (char **Each = environ; *Each; ++Each)
    if (StringRef Name = StringRef(*Each).split('=').first;
        !is_contained<std::initializer_list<StringRef>>(
            {"LC_ALL", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH",
             "DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES"},
            Name))
      Variables.emplace_back(*Each);
  return Variables;
}

/// Empty if the command fails.
std::string outputOf(ArrayRef<std::string> Words) {
  SmallString<128> Log;
  if (sys::fs::createTemporaryFile("attnquant-compiler", "txt", Log))
    return "";
  FileRemover Remover(Log);
  if (sys::ExecuteAndWait(Words.front(), SmallVector<StringRef>(Words),
                          plainEnvironment(), {"", Log.str(), Log.str()}) != 0)
    return "";
  auto Text = MemoryBuffer::getFile(Log);
  return Text ? (*Text)->getBuffer().str() : "";
}

std::optional<CompilerDefaults> understand(StringRef Answer) {
  auto [List, Rest] = Answer.split("#include <...> search starts here:\n")
                          .second.split("End of search list.");
  if (Rest.empty())
    return std::nullopt;
  CompilerDefaults Result;
  Result.IsClang = Answer.contains("#define __clang__ ");
  Result.HasCxx20 =
      Answer.split("#define __cplusplus ").second.take_front(4) > "2017";
  for (StringRef Line : split(List, '\n')) {
    if (!Line.consume_front(" "))
      continue;
    bool IsMain = Result.PrivateFolders.empty() && holds(Line, "stdarg.h");
    if (IsMain)
      Result.SystemFolders.push_back(joinPath(resourceFolder(), "include"));
    (IsMain || sys::path::filename(Line) == "include-fixed"
         ? Result.PrivateFolders
         : Result.SystemFolders)
        .push_back(Line.str());
  }
  return Result;
}

} // namespace

std::string compilerOf(const Command &Unit) {
  const std::string &Name = Unit.Arguments.front();
  if (sys::path::has_parent_path(Name))
    return joinPath(Unit.Directory, Name);
  auto Found = sys::findProgramByName(Name);
  return Found ? *Found : Name;
}

const CompilerDefaults *defaultsOf(const Command &Unit) {
  static std::mutex Lock;
  static std::map<std::vector<std::string>, std::optional<CompilerDefaults>>
      Known;
  std::vector<std::string> Question = questionFor(Unit);
  if (!sys::path::is_absolute(Question.front()))
    return nullptr;
  std::lock_guard Guard(Lock);
  auto [It, IsNew] = Known.try_emplace(Question);
  std::optional<CompilerDefaults> &Defaults = It->second;
  if (IsNew)
    Defaults = understand(outputOf(Question));
  return Defaults ? &*Defaults : nullptr;
}

} // namespace attnquant::driver
