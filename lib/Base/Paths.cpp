#include "Base/Paths.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <filesystem>

using namespace llvm;
namespace fs = std::filesystem;

namespace attnquant::driver {

std::string joinPath(StringRef Folder, StringRef Path) {
  if (sys::path::is_absolute(Path))
    return Path.str();
  SmallString<256> Result(Folder);
  sys::path::append(Result, Path);
  return Result.str().str();
}

std::string realPath(StringRef Path) {
  std::error_code Problem;
  fs::path Absolute = fs::absolute(Path.empty() ? "." : Path.str(), Problem);
  fs::path Real = fs::weakly_canonical(Absolute, Problem);
  if (Problem)
    Real = Absolute.lexically_normal();
  return Real.has_filename() ? Real : Real.parent_path();
}

bool isBelow(StringRef Path, StringRef Folder) {
  return Path.consume_front(Folder.rtrim('/')) &&
         (Path.empty() || Path.front() == '/');
}

std::string shorten(StringRef Path, StringRef Folder) {
  if (Path == Folder || !isBelow(Path, Folder))
    return Path.str();
  return Path.drop_front(Folder.size()).ltrim('/').str();
}

std::string relativePath(StringRef Path, StringRef Folder) {
  return fs::path(Path.str()).lexically_relative(Folder.str());
}

std::optional<std::string> findUpward(StringRef Folder,
                                      function_ref<bool(StringRef)> Test) {
  for (; !Folder.empty(); Folder = sys::path::parent_path(Folder))
    if (Test(Folder))
      return Folder.str();
  return std::nullopt;
}

bool holds(StringRef Folder, StringRef Name) {
  return sys::fs::exists(joinPath(Folder, Name));
}

Error failure(const std::string &Message) {
  return make_error<StringError>(Message, inconvertibleErrorCode());
}

Error cannot(StringRef Action, StringRef Path, std::error_code Reason) {
  return failure(
      ("cannot " + Action + " " + Path + ": " + Reason.message()).str());
}

} // namespace attnquant::driver
