#include "Report/Apply.h"

namespace attnquant::driver {

std::string applyEdits(llvm::StringRef Original, llvm::ArrayRef<Edit> Edits,
                       unsigned Start) {
  std::string Result;
  size_t Copied = 0;
  for (const Edit &Change : Edits) {
    Result += Original.slice(Copied, Change.Offset - Start);
    Result += Change.Text;
    Copied = Change.Offset - Start + Change.Length;
  }
  Result += Original.substr(Copied);
  return Result;
}

} // namespace attnquant::driver
