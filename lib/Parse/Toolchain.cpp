#include "Parse/Toolchain.h"

#include "Base/Paths.h"

#include "clang/Basic/Version.h"
#include "llvm/Support/Path.h"

#include <dlfcn.h>

using namespace llvm;

namespace attnquant::driver {
namespace {

constexpr StringLiteral Resources = "clang/" CLANG_VERSION_MAJOR_STRING;

/// That of the library that was loaded, wherever the tool itself has been
/// moved.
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
    return std::string(ATTNQUANT_LLVM_LIBRARY_DIR);
  }();
  return Folder;
}

} // namespace

std::string defaultCompiler() {
  return joinPath(sys::path::parent_path(libraryFolder()), "bin/clang++");
}

std::string resourceFolder() { return joinPath(libraryFolder(), Resources); }

} // namespace attnquant::driver
