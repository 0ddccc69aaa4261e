// Taking turns with other runs.

#ifndef ATTNQUANT_BASE_FILELOCK_H
#define ATTNQUANT_BASE_FILELOCK_H

#include "llvm/Support/Errno.h"

#include <fcntl.h>
#include <string>
#include <sys/file.h>
#include <system_error>
#include <unistd.h>

namespace attnquant::driver {

/// Waits for a file or a folder, and holds it until this object or the process
/// ends. LLVM's locks can neither take a folder nor keep threads apart.
class FileLock {
public:
  /// OpenFlags are those of open(2).
  explicit FileLock(const std::string &Path, int OpenFlags = O_RDONLY)
      : Handle(open(Path.c_str(), OpenFlags | O_CLOEXEC, 0666)) {
    if (Handle < 0)
      Problem = {errno, std::generic_category()};
    else
      llvm::sys::RetryAfterSignal(-1, flock, Handle, LOCK_EX);
  }
  FileLock(const FileLock &) = delete;
  FileLock &operator=(const FileLock &) = delete;
  ~FileLock() {
    if (Handle >= 0)
      close(Handle);
  }

  /// Why it could not be opened, if so.
  std::error_code problem() const { return Problem; }

private:
  int Handle;
  std::error_code Problem;
};

} // namespace attnquant::driver

#endif // ATTNQUANT_BASE_FILELOCK_H
