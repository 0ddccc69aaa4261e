#include "Driver/Passed.h"

#include "Base/Known.h"
#include "Driver/Write.h"
#include "Report/Apply.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

using namespace llvm;

namespace attnquant::driver {

PassedUnits::PassedUnits(const Session &Run) {
  if (!Run.forCMake() || Run.Asked.Stamp.empty())
    return;
  Path = Run.Asked.Stamp + ".checked";
  if (auto Listing = MemoryBuffer::getFile(Path))
    for (StringRef Key : split((*Listing)->getBuffer(), '\n'))
      Keys.insert(Key);
}

std::string PassedUnits::keyOf(const Unit &Subject, const FileEdits &Changes) {
  auto Hash = [](StringRef Text) { return utohexstr(xxh3_64bits(Text)); };
  std::string Identity = join(Subject.How.Arguments, "\n");
  for (const InputFile *File : known(Subject.Surveyed).Files) {
    auto It = Changes.find(File->Path);
    Identity += "\n" + File->Path + "\n";
    Identity += It == Changes.end()
                    ? Hash(File->Text)
                    : Hash(applyEdits(File->Text, It->second.Edits));
  }
  return Hash(Identity);
}

void PassedUnits::replaceWith(ArrayRef<std::string> Passed) const {
  // Without the list, the next build only takes longer.
  if (!Path.empty())
    consumeError(writeIfChanged(Path, join(Passed, "\n")));
}

} // namespace attnquant::driver
