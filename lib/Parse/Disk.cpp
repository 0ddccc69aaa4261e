#include "Parse/Disk.h"

#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;

namespace attnquant::driver {
namespace {

class DiskFile : public vfs::File {
public:
  explicit DiskFile(std::unique_ptr<vfs::File> Real) : Real(std::move(Real)) {}

  ErrorOr<vfs::Status> status() override { return Real->status(); }
  ErrorOr<std::string> getName() override { return Real->getName(); }
  std::error_code close() override { return Real->close(); }

  ErrorOr<std::unique_ptr<MemoryBuffer>> getBuffer(const Twine &Name,
                                                   int64_t Size, bool NeedsNull,
                                                   bool IsVolatile) override {
    auto Buffer = Real->getBuffer(Name, Size, NeedsNull, IsVolatile);
    if (Buffer.getError() == std::errc::not_enough_memory)
      report_bad_alloc_error("a file does not fit");
    return Buffer;
  }

private:
  std::unique_ptr<vfs::File> Real;
};

class Disk : public vfs::ProxyFileSystem {
public:
  Disk() : ProxyFileSystem(vfs::createPhysicalFileSystem().release()) {}

  ErrorOr<std::unique_ptr<vfs::File>>
  openFileForRead(const Twine &Path) override {
    auto File = ProxyFileSystem::openFileForRead(Path);
    if (!File)
      return File.getError();
    return std::make_unique<DiskFile>(std::move(*File));
  }
};

} // namespace

IntrusiveRefCntPtr<vfs::FileSystem> disk() {
  return makeIntrusiveRefCnt<Disk>();
}

} // namespace attnquant::driver
