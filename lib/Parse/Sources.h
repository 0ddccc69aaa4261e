// The files of a run. Each is read once, so every unit sees the same bytes.

#ifndef ATTNQUANT_PARSE_SOURCES_H
#define ATTNQUANT_PARSE_SOURCES_H

#include "Ops/TorchOps.h"

#include "clang/Tooling/DependencyScanning/DependencyScanningFilesystem.h"

#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace attnquant::driver {

using Snapshot =
    clang::tooling::dependencies::DependencyScanningWorkerFilesystem;

/// An #include line, whether or not an #if hides it.
struct IncludeLine {
  /// The offsets of the '#', and around what follows the word "include".
  unsigned Hash, Begin, End;
  /// Empty when a macro gives the name.
  std::string Name;
  bool Angled;
  /// It is an #include_next.
  bool Next;
};

/// A name that __has_include may look for beside its own file.
struct Probe {
  /// The offsets around the name, or around the macro that gives it.
  unsigned Begin, End;
  /// Empty when a macro gives the name.
  std::string Name;
};

struct InputFile {
  /// The real path.
  std::string Path;
  llvm::StringRef Text;
  std::vector<IncludeLine> Includes = {};
  std::vector<Probe> Probes = {};
  bool MayHoldAttention = false;
  /// The line of its first C++20 module or import declaration outside any #if.
  unsigned ModuleLine = 0;
};

/// Safe to use from several threads.
class Sources {
public:
  explicit Sources(OpSet Wanted = AttentionOps) : Wanted(Wanted) {}

  /// Whether a text has the words for what the run looks for.
  bool mayHoldSites(llvm::StringRef Text) const {
    return mayHoldAttention(Text, Wanted);
  }

  /// A view for one thread.
  llvm::IntrusiveRefCntPtr<Snapshot> open(llvm::StringRef WorkingFolder);

  /// Null if there is no such file. The result lives as long as this object.
  const InputFile *read(Snapshot &View, llvm::StringRef Path);

  /// These take absolute paths.
  bool isLibTorch(llvm::StringRef Path);
  bool isRuntime(llvm::StringRef Path);

private:
  bool exists(const std::string &Path);

  clang::tooling::dependencies::DependencyScanningFilesystemSharedCache Cache;
  OpSet Wanted;
  std::mutex Lock;
  std::map<std::string, InputFile> Files;
  llvm::StringMap<bool> Known;
};

/// The files of -include flags, with CMake's precompiled header replaced by the
/// headers that it lists, because it would make system headers of them.
std::vector<std::string> expandForcedIncludes(llvm::ArrayRef<std::string> Names,
                                              llvm::StringRef Directory);

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_SOURCES_H
