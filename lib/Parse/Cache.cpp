#include "Parse/Cache.h"

#include "Base/Known.h"
#include "Base/Paths.h"
#include "Parse/BuiltinHeaders.h"
#include "Parse/Invocation.h"

#include "clang/Frontend/CompilerInstance.h"
#include "clang/Frontend/FrontendAction.h"
#include "clang/Lex/HeaderSearchOptions.h"
#include "clang/Lex/PreprocessorOptions.h"
#include "clang/Serialization/ASTWriter.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/xxhash.h"

#include <fmt/format.h>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace clang;
using namespace llvm;

namespace attnquant::driver {
namespace {

/// pruneCache removes only files whose names start with "llvmcache-". The
/// number is the version of the format.
constexpr llvm::StringLiteral EntryPrefix = "llvmcache-attnquant-1-";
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

std::shared_ptr<const MemoryBuffer> load(const std::string &Path) {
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
  return std::make_shared<Entry>(std::move(*File));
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

/// Into memory, because Clang aborts when it cannot write its own output.
class Precompile : public ASTFrontendAction {
public:
  explicit Precompile(std::shared_ptr<PCHBuffer> Output)
      : Output(std::move(Output)) {}

  TranslationUnitKind getTranslationUnitKind() override { return TU_Prefix; }

  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance &Compiler,
                                                 StringRef) override {
    Compiler.getLangOpts().CompilingPCH = true;
    return std::make_unique<PCHGenerator>(
        Compiler.getPreprocessor(), Compiler.getModuleCache(),
        /*OutputFile=*/"", /*isysroot=*/"", Output,
        Compiler.getFrontendOpts().ModuleFileExtensions);
  }

private:
  std::shared_ptr<PCHBuffer> Output;
};

CompilerInvocation precompileSettings(const Command &Unit,
                                      const Scan &Scanned) {
  CompilerInvocation Settings(*Scanned.Settings);
  FrontendOptions &Frontend = Settings.getFrontendOpts();
  Frontend.Inputs = {
      FrontendInputFile(joinPath(BuiltinFolder, "attnquant-prefix.h"),
                        InputKind(clang::Language::CXX))};
  Frontend.ProgramAction = frontend::GeneratePCH;
  Settings.getLangOpts().PCHInstantiateTemplates = true;
  PreprocessorOptions &Preprocessor = Settings.getPreprocessorOpts();
  Preprocessor.Macros = known(Scanned.Shared).Macros;
  Preprocessor.MacroIncludes.clear();
  Preprocessor.Includes = {known(Scanned.Shared).Header};
  // The entry holds these paths, and outlives the project's links.
  for (auto &Folder : Settings.getHeaderSearchOpts().UserEntries)
    if (Folder.IgnoreSysRoot)
      Folder.Path = realPath(joinPath(Unit.Directory, Folder.Path));
  return Settings;
}

} // namespace

std::shared_ptr<const MemoryBuffer> Cache::get(const Command &Unit,
                                               const Scan &Scanned) {
  if (!Scanned.Shared)
    return nullptr;
  std::unique_lock AllSlots(Lock);
  Slot &Place = Slots[Scanned.Shared->Key];
  AllSlots.unlock();

  std::lock_guard Guard(Place.Lock);
  auto Result = Place.Loaded.lock();
  if (Result || Place.Failed)
    return Result;
  std::string Path = joinPath(Folder, EntryPrefix.str() + Scanned.Shared->Key);
  if (!(Result = load(Path)))
    if (Error Problem = fill(Path, Unit, Scanned).moveInto(Result))
      Report("parsing without the cache: " + toString(std::move(Problem)));
  Place.Loaded = Result;
  Place.Failed = !Result;
  return Result;
}

Expected<std::shared_ptr<const MemoryBuffer>>
Cache::fill(const std::string &Path, const Command &Unit, const Scan &Scanned) {
  if (auto Problem = sys::fs::create_directories(Folder))
    return cannot("create", Folder, Problem);

  // One process builds while the others wait. The lock ends with its holder.
  std::string LockPath = Path + ".lock";
  int Holder = open(LockPath.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0666);
  if (Holder < 0)
    return cannot("write", LockPath, errnoAsErrorCode());
  flock(Holder, LOCK_EX);
  std::string Draft = fmt::format("{}.{}.draft", Path, getpid());
  auto Release = make_scope_exit([&] {
    unlink(Draft.c_str());
    unlink(LockPath.c_str());
    close(Holder);
  });
  if (auto Built = load(Path))
    return Built;

  // If the header does not compile, the unit's own parse will say why.
  auto Output = std::make_shared<PCHBuffer>();
  if (runAction(precompileSettings(Unit, Scanned), Files.open(Unit.Directory),
                std::make_unique<Precompile>(Output)) ||
      !Output->IsComplete)
    return nullptr;
  if (Error Problem = store(Draft, {Output->Data.data(), Output->Data.size()}))
    return Problem;
  if (auto Problem = sys::fs::rename(Draft, Path))
    return cannot("write", Path, Problem);
  auto Built = load(Path);

  CachePruningPolicy Policy;
  Policy.Interval = std::chrono::seconds(0);
  Policy.Expiration = std::chrono::days(30);
  Policy.MaxSizeBytes = MaxBytes;
  pruneCache(Folder, Policy);
  return Built;
}

} // namespace attnquant::driver
