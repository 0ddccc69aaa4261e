#include "Parse/Cache.h"

#include "Base/FileLock.h"
#include "Base/Paths.h"
#include "Parse/Precompile.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/xxhash.h"

#include <fmt/format.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace llvm;

namespace attnquant::driver {
namespace {

/// pruneCache removes only files whose names start with "llvmcache-". The
/// number is the version of the format.
constexpr llvm::StringLiteral EntryPrefix = "llvmcache-attnquant-2-";
constexpr uint64_t MaxBytes = 1ULL << 30;
constexpr size_t ChecksumSize = 16;

/// Ends each entry, because Clang can crash on a damaged precompiled header.
std::string checksum(StringRef Bytes) {
  return fmt::format("{:016x}", xxh3_64bits(Bytes));
}

class Entry : public MemoryBuffer {
public:
  explicit Entry(std::unique_ptr<MemoryBuffer> File) : File(std::move(File)) {
    init(this->File->getBufferStart(),
         this->File->getBufferEnd() - ChecksumSize,
         /*RequiresNullTerminator=*/false);
  }
  BufferKind getBufferKind() const override { return File->getBufferKind(); }

private:
  std::unique_ptr<MemoryBuffer> File;
};

std::unique_ptr<MemoryBuffer> load(const std::string &Path) {
  auto File = MemoryBuffer::getFile(Path, /*IsText=*/false,
                                    /*RequiresNullTerminator=*/false);
  if (!File || (*File)->getBufferSize() <= ChecksumSize)
    return nullptr;
  StringRef Bytes = (*File)->getBuffer();
  if (!Bytes.ends_with(checksum(Bytes.drop_back(ChecksumSize))))
    return nullptr;
  // Pruning goes by the time of access, which many file systems do not keep.
  const timespec Accessed[] = {{0, UTIME_NOW}, {0, UTIME_OMIT}};
  utimensat(AT_FDCWD, Path.c_str(), Accessed, 0);
  return std::make_unique<Entry>(std::move(*File));
}

Error store(const std::string &Path, StringRef Bytes) {
  std::error_code Problem;
  raw_fd_ostream Out(Path, Problem);
  if (!Problem) {
    Out << Bytes << checksum(Bytes);
    Out.close();
    Problem = Out.error();
    Out.clear_error();
  }
  return Problem ? cannot("write", Path, Problem) : Error::success();
}

} // namespace

const MemoryBuffer *Cache::get(const Command &Unit, const Scan &Scanned) {
  if (!Scanned.Shared)
    return nullptr;
  std::unique_lock AllSlots(Lock);
  Slot &Place = Slots[Scanned.Shared->Key];
  AllSlots.unlock();

  std::lock_guard Guard(Place.Lock);
  if (std::exchange(Place.Tried, true))
    return Place.Header.get();
  if (!Folder.empty()) {
    std::string Path =
        joinPath(Folder, EntryPrefix.str() + Scanned.Shared->Key);
    if ((Place.Header = load(Path)))
      return Place.Header.get();
    Error Problem = fill(Path, Unit, Scanned, Place.Header);
    if (!Problem)
      return Place.Header.get();
    Report("parsing without the cache: " + toString(std::move(Problem)));
  }
  if (!Place.Header)
    Place.Header = precompile(Unit, Scanned, Files);
  return Place.Header.get();
}

Error Cache::fill(const std::string &Path, const Command &Unit,
                  const Scan &Scanned, std::unique_ptr<MemoryBuffer> &Header) {
  if (auto Problem = sys::fs::create_directories(Folder))
    return cannot("create", Folder, Problem);

  // One process builds while the others wait. The lock ends with its holder.
  std::string LockPath = Path + ".lock";
  FileLock Holder(LockPath, O_CREAT | O_RDWR);
  if (Holder.problem())
    return cannot("write", LockPath, Holder.problem());
  std::string Draft = fmt::format("{}.{}.draft", Path, getpid());
  auto Release = make_scope_exit([&] {
    unlink(Draft.c_str());
    unlink(LockPath.c_str());
  });
  // If the header does not compile, the unit's own parse will say why.
  if ((Header = load(Path)) || !(Header = precompile(Unit, Scanned, Files)))
    return Error::success();
  if (Error Problem = store(Draft, Header->getBuffer()))
    return Problem;
  if (auto Problem = sys::fs::rename(Draft, Path))
    return cannot("write", Path, Problem);
  // The system can take the pages of a mapped file back.
  if (auto Mapped = load(Path))
    Header = std::move(Mapped);

  CachePruningPolicy Policy;
  Policy.Interval = std::chrono::seconds(0);
  Policy.Expiration = std::chrono::days(30);
  Policy.MaxSizeBytes = MaxBytes;
  pruneCache(Folder, Policy);
  return Error::success();
}

} // namespace attnquant::driver
