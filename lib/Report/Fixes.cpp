#include "Report/Fixes.h"

#include "clang/Tooling/DiagnosticsYaml.h"

using namespace clang::tooling;

namespace attnquant::driver {

std::string exportFixes(const Plan &Result) {
  TranslationUnitDiagnostics Document;
  for (const auto &[Path, File] : Result.Files) {
    if (Document.MainSourceFile.empty())
      Document.MainSourceFile = Path;
    Diagnostic Entry("attnquant", Diagnostic::Warning, /*BuildDirectory=*/"");
    Entry.Message.Message = "attnquant has edits for this file";
    Entry.Message.FilePath = Path;
    Entry.Message.FileOffset = File.Edits.front().Offset;
    for (const Edit &Change : File.Edits)
      llvm::cantFail(Entry.Message.Fix[Path].add(
          Replacement(Path, Change.Offset, Change.Length, Change.Text)));
    Document.Diagnostics.push_back(std::move(Entry));
  }
  std::string Text;
  llvm::raw_string_ostream Stream(Text);
  llvm::yaml::Output Yaml(Stream);
  Yaml << Document;
  return Text;
}

} // namespace attnquant::driver
