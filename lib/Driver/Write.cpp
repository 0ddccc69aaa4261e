#include "Driver/Write.h"

#include "Base/FileLock.h"
#include "Base/Paths.h"
#include "Driver/Fatal.h"
#include "Parse/Commands.h"
#include "Report/Apply.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <deque>
#include <fcntl.h>
#include <set>
#include <sys/stat.h>
#include <unistd.h>

using namespace llvm;

namespace attnquant::driver {
namespace {

/// A fixed name, so that the next run clears up after one that was killed.
std::string draftOf(StringRef Path) {
  return joinPath(sys::path::parent_path(Path),
                  ("." + sys::path::filename(Path) + ".attnquant-draft").str());
}

std::error_code finish(raw_fd_ostream &Out) {
  Out.flush();
  std::error_code Problem = Out.error();
  Out.clear_error();
  return Problem;
}

/// Like is the file whose mode and owner the draft takes.
Error writeDraft(const std::string &Path, StringRef Text,
                 const struct stat *Like) {
  std::string Draft = draftOf(Path);
  unlink(Draft.c_str());
  int Handle = open(Draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                    Like ? 0600 : 0666);
  if (Handle < 0)
    return cannot("write beside", Path, errnoAsErrorCode());
  raw_fd_ostream Out(Handle, /*shouldClose=*/false);
  Out << Text;
  std::error_code Problem = finish(Out);
  if (Like && !Problem) {
    // Only root may give a file away, but the group can often be kept.
    [[maybe_unused]] bool Kept = !fchown(Handle, Like->st_uid, Like->st_gid) ||
                                 !fchown(Handle, -1, Like->st_gid);
    if (fchmod(Handle, Like->st_mode & 07777) || fsync(Handle))
      Problem = errnoAsErrorCode();
  }
  if (close(Handle) && !Problem)
    Problem = errnoAsErrorCode();
  if (!Problem)
    return Error::success();
  unlink(Draft.c_str());
  return cannot("write", Path, Problem);
}

Error publish(const std::string &Draft, const std::string &Path) {
  if (auto Problem = sys::fs::rename(Draft, Path))
    return cannot("replace", Path, Problem);
  return Error::success();
}

bool hasText(const std::string &Path, StringRef Text) {
  auto Current = MemoryBuffer::getFile(Path, /*IsText=*/false,
                                       /*RequiresNullTerminator=*/false,
                                       /*IsVolatile=*/true);
  return Current && (*Current)->getBuffer() == Text;
}

Error stage(const std::string &Path, StringRef Text) {
  struct stat Status;
  if (stat(Path.c_str(), &Status))
    return cannot("read", Path, errnoAsErrorCode());
  if (!(Status.st_mode & 0222) || access(Path.c_str(), W_OK))
    return failure(Path + " is read-only");
  return writeDraft(Path, Text, &Status);
}

} // namespace

sigset_t interruptSignals() {
  sigset_t Signals;
  sigemptyset(&Signals);
  for (int Signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT})
    sigaddset(&Signals, Signal);
  return Signals;
}

Error writeInPlace(const std::map<std::string, FileEdit> &Files,
                   bool Reverting) {
  std::set<std::string> Folders;
  for (const auto &[Path, File] : Files)
    Folders.insert(sys::path::parent_path(Path).str());
  // The order is the same in every run, which rules out a deadlock.
  std::deque<FileLock> Locks;
  for (const std::string &Folder : Folders)
    Locks.emplace_back(Folder);

  // Ctrl-C waits until the drafts are in place, or gone.
  sigset_t Interrupts = interruptSignals(), Before;
  pthread_sigmask(SIG_BLOCK, &Interrupts, &Before);
  // With its draft's name, so that neither replacing the files nor cleaning up
  // can run out of memory.
  std::vector<std::pair<std::string, std::string>> Staged;
  auto RemoveDrafts = [&] {
    for (const auto &[Path, Draft] : Staged)
      unlink(Draft.c_str());
    pthread_sigmask(SIG_SETMASK, &Before, nullptr);
  };
  Finally CleanUp(RemoveDrafts);

  for (const auto &[Path, File] : Files) {
    std::string Text = applyEdits(File.Original, File.Edits);
    // Another run may have made the same edit meanwhile.
    if (hasText(Path, Text))
      continue;
    Staged.emplace_back(Path, draftOf(Path));
    if (Error Problem = stage(Path, Text))
      return failure(toString(std::move(Problem)) + "; no file was changed");
  }
  for (const auto &[Path, Draft] : Staged)
    if (!hasText(Path, Files.at(Path).Original))
      return failure(Path + " changed after it was parsed; no file was "
                            "changed, so run attnquant again");

  // Members come before their uses and go after them, so that the code still
  // compiles if the process is killed in between.
  std::ranges::stable_partition(Staged, [&](const auto &Each) {
    return isHeader(Each.first) != Reverting;
  });
  for (const auto &[Path, Draft] : Staged)
    if (Error Problem = publish(Draft, Path))
      return failure(toString(std::move(Problem)) +
                     "; a class may be half rewritten, and the next run "
                     "completes it");
  return Error::success();
}

Error writeIfChanged(const std::string &Path, StringRef Text) {
  if (hasText(Path, Text))
    return Error::success();
  std::string Folder = sys::path::parent_path(Path).str();
  if (auto Problem = sys::fs::create_directories(
          Folder, /*IgnoreExisting=*/true, sys::fs::all_all))
    return cannot("create", Folder, Problem);
  FileLock Lock(Folder);
  if (Error Problem = writeDraft(Path, Text, /*Like=*/nullptr))
    return Problem;
  return publish(draftOf(Path), Path);
}

Error writeOutput(const std::string &Path, StringRef Text) {
  // A pipe or a device cannot be replaced.
  if (Path != "-" && (!sys::fs::exists(Path) || sys::fs::is_regular_file(Path)))
    return writeIfChanged(realPath(Path), Text);
  std::error_code Problem;
  raw_fd_ostream Out(Path, Problem);
  if (!Problem) {
    Out << Text;
    Problem = finish(Out);
  }
  return Problem ? cannot("write", Path == "-" ? "to stdout" : Path, Problem)
                 : Error::success();
}

} // namespace attnquant::driver
