// The units of a run, and which of them are to be parsed.

#ifndef ATTNQUANT_DRIVER_UNITS_H
#define ATTNQUANT_DRIVER_UNITS_H

#include "Driver/Relations.h"
#include "Driver/Session.h"

namespace attnquant::driver {

inline constexpr std::string_view NoCuda = "attnquant does not parse CUDA";

class UnitSet {
public:
  /// Starts with the database's C++ units, of which none is selected.
  explicit UnitSet(const Session &Run);

  Unit &add(Command How);
  /// The units whose source is Path.
  llvm::SmallVector<Unit *, 1> compiling(llvm::StringRef Path) const {
    return ByFile.lookup(Path);
  }

  /// Wants those of the selected units that may hold attention.
  void scanSelected();
  /// Wants the file's own units, or else one that really includes it. Returns
  /// whether there is any.
  bool want(const InputFile &File);

  void noteSkipped(llvm::StringRef Path, std::string_view Reason) const;

  std::deque<Unit> All;
  Relations Related;
  /// The files of the units that attnquant_rewrite compiles from the mirror.
  FileSet MirroredFiles;

private:
  bool needsScan(const Unit &Each) const;

  const Session &Run;
  llvm::StringMap<llvm::SmallVector<Unit *, 1>> ByFile;
};

} // namespace attnquant::driver

#endif // ATTNQUANT_DRIVER_UNITS_H
