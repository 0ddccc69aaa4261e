#include "Parse/Toolchain.h"

#include "Base/Paths.h"

#include "clang/Basic/Version.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

#include <dlfcn.h>

using namespace llvm;

namespace attnquant::driver {
namespace {

constexpr StringLiteral Resources = "clang/" CLANG_VERSION_MAJOR_STRING;

/// That of the library that was loaded, wherever the tool itself has been
/// moved. With Clang linked in, it is a folder of the tool's.
const std::string &libraryFolder() {
  static const std::string Folder = [] {
    Dl_info Library;
    if (dladdr(reinterpret_cast<void *>(&clang::getClangFullVersion),
               &Library)) {
      std::string Loaded =
          sys::path::parent_path(realPath(Library.dli_fname)).str();
      if (holds(Loaded, Resources))
        return Loaded;
    }
    return besideTool(ATTNQUANT_LLVM_LIBRARY_DIR);
  }();
  return Folder;
}

/// The one that CMake would take.
std::optional<std::string> usersCompiler() {
  SmallVector<StringRef> Names;
  // The variable may also hold a launcher before it, and flags after it.
  if (const char *Given = getenv("CXX"))
    SplitString(StringRef(Given).split(" -").first, Names);
  Names.erase(Names.begin(), Names.end() - !Names.empty());
  Names.append({"c++", "g++", "clang++"});
  for (StringRef Name : Names)
    if (auto Found = sys::findProgramByName(Name))
      return *Found;
  return std::nullopt;
}

} // namespace

std::string besideTool(StringRef Path) {
  std::string Tool = sys::fs::getMainExecutable("attnquant", nullptr);
  return realPath(joinPath(sys::path::parent_path(Tool), Path));
}

std::vector<std::string> defaultCommand() {
  StringRef Prefix = sys::path::parent_path(libraryFolder());
  // Flags that come later win over this standard. Commands that relied on the
  // libraries beside Clang still find them.
  return {usersCompiler().value_or(joinPath(Prefix, "bin/clang++")),
          "-std=gnu++20", "-idirafter" + joinPath(Prefix, "include")};
}

std::string resourceFolder() { return joinPath(libraryFolder(), Resources); }

} // namespace attnquant::driver
