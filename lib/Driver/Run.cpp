#include "Driver/Run.h"

#include "Annotate/Annotator.h"
#include "Base/Known.h"
#include "Base/Paths.h"
#include "Driver/Analyze.h"
#include "Driver/Mirror.h"
#include "Driver/Write.h"
#include "Parse/MirrorLayout.h"
#include "Report/Apply.h"
#include "Report/Diff.h"
#include "Report/Fixes.h"
#include "Report/Json.h"
#include "Report/Text.h"

#include "clang/Driver/Types.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace attnquant::driver {
namespace {

constexpr StringLiteral LinkHint =
    "attnquant: note: the rewritten code needs the runtime. Add to your "
    "CMakeLists.txt:\n"
    "  find_package(attnquant REQUIRED)\n"
    "  target_link_libraries(";

void printErrors(Error Problem) {
  handleAllErrors(std::move(Problem), [](const ErrorInfoBase &Each) {
    errs() << "attnquant: error: " << Each.message() << '\n';
  });
}

Error checkCombination(const Options &Asked) {
  bool Mirrors = !Asked.OutputDir.empty();
  if (Asked.InPlace + Asked.Check + Asked.Print + Mirrors > 1)
    return failure("give only one of -i, --check, --print and --output-dir");
  if (Asked.Print + (Asked.Report == "-") + (Asked.ExportFixes == "-") > 1)
    return failure("only one of --print, --report and --export-fixes can "
                   "write to stdout");
  if (!Mirrors && (!Asked.Stamp.empty() || !Asked.CMakeTargets.empty()))
    return failure("--stamp needs --output-dir");
  if (Asked.Pack && !Asked.KvAtCache)
    return failure("--pack places k and v at the cache, so it cannot go with "
                   "--kv-at=product");
  auto Known = make_first_range(allAnnotators());
  for (const std::string &Name : Asked.Ops)
    if (!is_contained(Known, Name))
      return failure("--ops '" + Name + "' is none of " + join(Known, ", "));
  // As in `--report *.cpp`, where the report's name was forgotten.
  for (const std::string &Output :
       {Asked.Report, Asked.ExportFixes, Asked.Stamp})
    if (StringRef Extension = sys::path::extension(Output);
        Extension.consume_front(".") &&
        clang::driver::types::isDerivedFromC(
            clang::driver::types::lookupTypeForExtension(Extension)))
      return failure("refusing to write over " + Output +
                     ", which is named like a source file");
  if (Asked.Files.empty() && Asked.Database.empty())
    return failure(
        "name a file, or a compilation database with -p; see --help");
  return Error::success();
}

/// The named files, changed or not, and then the others that change.
std::string rewrittenText(const Session &Run, const Plan &Result) {
  SetVector<StringRef> Paths;
  auto View = Run.Files.open(realPath("."));
  for (const std::string &Name : Run.Asked.Files)
    if (const InputFile *File = Run.Files.read(*View, Name))
      Paths.insert(File->Path);
  for (const auto &[Path, File] : Result.Files)
    Paths.insert(Path);

  std::string Text;
  for (StringRef Path : Paths) {
    if (!Text.empty() && Text.back() != '\n')
      Text += '\n';
    if (Paths.size() > 1)
      Text += "// ==> " + shorten(Path, Run.Scope.root()) + " <==\n";
    auto It = Result.Files.find(Path.str());
    Text += It == Result.Files.end()
                ? Run.Files.read(*View, Path)->Text.str()
                : applyEdits(It->second.Original, It->second.Edits);
  }
  return Text;
}

Error writeReports(const Session &Run, const Analysis &Found) {
  const Options &Asked = Run.Asked;
  if (!Asked.Report.empty())
    if (Error Problem = writeOutput(Asked.Report,
                                    jsonReport(Found.Result, Run.Scope.root())))
      return Problem;
  if (!Asked.ExportFixes.empty())
    return writeOutput(Asked.ExportFixes, exportFixes(Found.Result));
  return Error::success();
}

Error deliver(const Session &Run, const Analysis &Found) {
  const Options &Asked = Run.Asked;
  if (Error Problem = writeReports(Run, Found))
    return Problem;
  if (Asked.InPlace)
    return writeInPlace(Found.Result.Files, Asked.Revert);
  if (!Asked.OutputDir.empty())
    return Found.Failed ? failure("the mirror is left as it was")
                        : writeMirror(Run, Found);
  if (Asked.Print)
    return Found.Failed && Found.Result.Files.empty()
               ? Error::success()
               : writeOutput("-", rewrittenText(Run, Found.Result));
  if (Asked.Check || Asked.Report == "-" || !Asked.ExportFixes.empty())
    return Error::success();
  std::string Diff;
  for (const auto &[Path, File] : Found.Result.Files)
    Diff += unifiedDiff(shorten(Path, Run.Scope.diffBase()), File);
  return writeOutput("-", Diff);
}

void hintAtLinking(const Analysis &Found) {
  for (const Unit &Each : Found.Units) {
    if (!Each.Parsed || known(Each.Scanned).FindsRuntime ||
        none_of(known(Each.Scanned).Users.Files, [&](const InputFile *File) {
          return Found.Result.Files.contains(File->Path);
        }))
      continue;
    errs() << LinkHint
           << (Each.How.Target.empty() ? "your_target" : Each.How.Target)
           << " PUBLIC attnquant::runtime)\n";
    return;
  }
}

ExitStatus conclude(const Session &Run, const Analysis &Found) {
  const Options &Asked = Run.Asked;
  const Plan &Result = Found.Result;
  TextReport Messages(errs(), realPath("."));
  if (Asked.Explain)
    for (const Site &Each : Result.Sites)
      Messages.explain(Each);
  for (const Finding &Each : Result.Findings)
    Messages.finding(Each);
  if (Asked.Check)
    for (const auto &[Path, File] : Result.Files)
      Messages.pending(Path, File);

  // What a revert leaves behind still needs the runtime, so it is never done.
  bool Refused = (Asked.Strict || Asked.Revert) &&
                 any_of(Result.Findings, [](const Finding &Each) {
                   return Each.Kind.Level == Severity::Warning;
                 });
  Error Problem = deliver(Run, Found);
  bool Delivered = !Problem;
  printErrors(std::move(Problem));
  // Or the next build would take the step for done.
  if (Refused && !Asked.Stamp.empty())
    (void)sys::fs::remove(Asked.Stamp);

  bool Applied = Delivered && (Asked.InPlace || !Asked.OutputDir.empty());
  if (Applied && !Asked.Revert && Asked.CMakeTargets.empty())
    hintAtLinking(Found);
  if (Applied && !Asked.CMakeTargets.empty() && Result.Sites.empty() &&
      Result.Findings.empty())
    errs() << "attnquant: warning: attnquant_rewrite found no attention\n";
  Messages.totals(Result, Asked.Revert, Applied);
  if (!Delivered || Found.Failed)
    return Failed;
  return Refused || (Asked.Check && !Result.Files.empty()) ? Unfinished : Done;
}

Expected<ExitStatus> tryRun(const Options &Asked) {
  timespec Start;
  clock_gettime(CLOCK_REALTIME, &Start);
  if (Error Problem = checkCombination(Asked))
    return Problem;
  auto Scope = Project::open(Asked);
  if (!Scope)
    return Scope.takeError();

  // The database's entries are mapped back by the marker, which a clean
  // removes.
  if (!Asked.CMakeTargets.empty()) {
    MirrorLayout Layout{realPath(Asked.OutputDir), Scope->root()};
    if (Error Problem =
            writeIfChanged(Layout.markerPath(), Layout.markerText()))
      return Problem;
  }

  std::vector<std::string> Near;
  for (const std::string &File : Asked.Files)
    if (!sys::fs::exists(File))
      return failure("no such file: " + File);
    else if (std::string Folder = sys::path::parent_path(realPath(File)).str();
             !is_contained(Near, Folder))
      Near.push_back(Folder);
  Near.push_back(realPath("."));
  auto Database = Commands::load(Asked.Database, Asked.Flags, Near);
  if (!Database)
    return Database.takeError();

  Sources Files(wantedOps(Asked.Ops));
  Workers Threads(Asked.Jobs);
  Session Run{Asked, *Scope, *Database, Files, Threads, Start};
  auto Found = analyze(Run);
  if (!Found)
    return Found.takeError();
  Found->Failed |= any_of(Found->Result.Findings, [](const Finding &Each) {
    return Each.Kind.Level == Severity::Error;
  });
  return conclude(Run, *Found);
}

} // namespace

ExitStatus run(const Options &Asked) {
  auto Status = tryRun(Asked);
  if (Status)
    return *Status;
  printErrors(Status.takeError());
  return Failed;
}

} // namespace attnquant::driver
