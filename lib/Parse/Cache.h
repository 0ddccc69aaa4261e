// Parsed LibTorch headers, kept on disk and shared by units and runs.

#ifndef ATTNQUANT_PARSE_CACHE_H
#define ATTNQUANT_PARSE_CACHE_H

#include "Parse/Scan.h"

#include "llvm/Support/MemoryBuffer.h"

#include <functional>
#include <mutex>

namespace attnquant::driver {

/// Safe to use from several threads and processes. Its failures only cost time.
class Cache {
public:
  using Warn = std::function<void(const std::string &)>;

  /// With an empty folder, entries are kept in memory, for this run only.
  Cache(std::string Folder, Sources &Files, Warn Report)
      : Folder(std::move(Folder)), Files(Files), Report(std::move(Report)) {}

  /// The precompiled header for the unit's prefix, built if need be. Null if
  /// there is none to be had.
  const llvm::MemoryBuffer *get(const Command &Unit, const Scan &Scanned);

private:
  struct Slot {
    std::mutex Lock;
    std::unique_ptr<llvm::MemoryBuffer> Header;
    bool Tried = false;
  };

  /// Header may be set even if it could not be stored.
  llvm::Error fill(const std::string &Path, const Command &Unit,
                   const Scan &Scanned,
                   std::unique_ptr<llvm::MemoryBuffer> &Header);

  std::string Folder;
  Sources &Files;
  Warn Report;
  std::mutex Lock;
  std::map<std::string, Slot> Slots;
};

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_CACHE_H
