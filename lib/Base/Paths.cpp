#include "Base/Paths.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace attnquant::driver {

std::string joinPath(StringRef Folder, StringRef Path) {
  if (sys::path::is_absolute(Path))
    return Path.str();
  SmallString<256> Result(Folder);
  sys::path::append(Result, Path);
  return Result.str().str();
}

std::string realPath(StringRef Path) {
  SmallString<256> Result;
  if (!sys::fs::real_path(Path.empty() ? "." : Path, Result))
    return Result.str().str();
  if (Path.empty())
    return "/";
  Result = joinPath(realPath(sys::path::parent_path(Path)),
                    sys::path::filename(Path));
  sys::path::remove_dots(Result, /*remove_dot_dot=*/true);
  return Result.str().str();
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
  std::string Up;
  for (; !isBelow(Path, Folder); Folder = sys::path::parent_path(Folder))
    Up += "../";
  return Up + shorten(Path, Folder);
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
