#include "Parse/MirrorLayout.h"

#include "Base/Paths.h"

#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;

namespace attnquant::driver {
namespace {

constexpr StringLiteral Marker = ".attnquant-mirror";
constexpr StringLiteral MarkerStart = "version 1\nroot ";
/// Holds the files that lie outside the root, under their absolute paths.
constexpr StringLiteral Outside = ".outside";

} // namespace

std::optional<MirrorLayout> MirrorLayout::around(StringRef Path) {
  auto Folder =
      findUpward(Path, [](StringRef Folder) { return holds(Folder, Marker); });
  if (!Folder)
    return std::nullopt;
  auto Buffer = MemoryBuffer::getFile(joinPath(*Folder, Marker));
  StringRef Text = Buffer ? (*Buffer)->getBuffer() : "";
  if (!Text.consume_front(MarkerStart))
    return std::nullopt;
  return MirrorLayout{*Folder, Text.rtrim('\n').str()};
}

std::string MirrorLayout::copyOf(StringRef Original) const {
  if (isBelow(Original, Root))
    return joinPath(Folder, shorten(Original, Root));
  return joinPath(Folder, Outside) + Original.str();
}

std::string MirrorLayout::originalOf(StringRef Copy) const {
  std::string OutsideFolder = joinPath(Folder, Outside);
  if (isBelow(Copy, OutsideFolder))
    return Copy.drop_front(OutsideFolder.size()).str();
  return Copy == Folder ? Root : joinPath(Root, shorten(Copy, Folder));
}

std::string MirrorLayout::markerPath() const {
  return joinPath(Folder, Marker);
}

std::string MirrorLayout::markerText() const {
  return MarkerStart.str() + Root + "\n";
}

} // namespace attnquant::driver
