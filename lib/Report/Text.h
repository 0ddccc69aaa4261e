// Findings and traces as compiler diagnostics, and the line of totals.

#ifndef ATTNQUANT_REPORT_TEXT_H
#define ATTNQUANT_REPORT_TEXT_H

#include "Base/Types.h"

#include "llvm/Support/raw_ostream.h"

namespace attnquant::driver {

/// Names files from Folder, if they lie below it.
class TextReport {
public:
  TextReport(llvm::raw_ostream &Out, std::string Folder)
      : Out(Out), Folder(std::move(Folder)) {}

  void finding(const Finding &Found);
  void explain(const Site &Found);
  void pending(const std::string &Path, const FileEdit &File);
  /// Nothing, if nothing was found. Applied says that the edits were written.
  void totals(const Plan &Result, bool Reverting, bool Applied);

private:
  void line(const Place &Where, llvm::StringRef Level, llvm::StringRef Message);

  llvm::raw_ostream &Out;
  std::string Folder;
};

} // namespace attnquant::driver

#endif // ATTNQUANT_REPORT_TEXT_H
