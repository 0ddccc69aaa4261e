#include "Driver/MirrorText.h"

#include <fmt/format.h>

using namespace llvm;

namespace attnquant::driver {
namespace {

constexpr StringLiteral ByteOrderMark = "\xEF\xBB\xBF";

std::string stringLiteral(StringRef Text) {
  std::string Result = "\"";
  for (unsigned char Byte : Text)
    if (Byte < ' ' || Byte == '"' || Byte == '\\' || Byte == '?')
      Result += fmt::format("\\{:03o}", Byte);
    else
      Result += Byte;
  return Result + '"';
}

} // namespace

std::string withLineMarks(StringRef Path, const FileEdit &File) {
  StringRef Original = File.Original;
  size_t Copied =
      Original.starts_with(ByteOrderMark) ? ByteOrderMark.size() : 0;
  std::string Result = Original.take_front(Copied).str();
  size_t Line = 1;
  auto Mark = [&] {
    Result += fmt::format("#line {} {}{}", Line, stringLiteral(Path),
                          Original.contains("\r\n") ? "\r\n" : "\n");
  };

  Mark();
  for (const Edit &Change : File.Edits) {
    Result += Original.slice(Copied, Change.Offset);
    size_t End = std::max<size_t>(Copied, Change.Offset + Change.Length);
    Line += Original.slice(Copied, End).count('\n');
    Copied = End;

    StringRef Text = Change.Text;
    if (Text.count('\n') ==
        Original.substr(Change.Offset, Change.Length).count('\n')) {
      Result += Text;
      continue;
    }
    size_t WholeLines = Text.rfind('\n') + 1;
    Result += Text.take_front(WholeLines);
    if (Result.back() != '\n')
      Result += '\n';
    Mark();
    Result += Text.drop_front(WholeLines);
  }
  Result += Original.substr(Copied);
  return Result;
}

bool isCopyOf(StringRef Path, StringRef Text) {
  Text.consume_front(ByteOrderMark);
  return Text.starts_with("#line 1 " + stringLiteral(Path));
}

} // namespace attnquant::driver
