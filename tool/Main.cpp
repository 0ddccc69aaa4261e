#include "Annotate/Annotator.h"
#include "Base/Paths.h"
#include "Driver/Fatal.h"
#include "Driver/Run.h"
#include "Parse/Toolchain.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Path.h"

#include <csignal>
#include <malloc.h>

using namespace llvm;

namespace {

constexpr const char *Overview =
    R"(wraps q, k and v of LibTorch attention in quantizers.

  attnquant -p build src/attention.cpp       show the edits as a diff
  attnquant -p build -i                      edit every source in the database
  attnquant model.cpp -- -I libtorch/include  give the compiler flags yourself

Exit status: 0 done, 1 from --check, --strict or a partial --revert, 2 an error.
)";

cl::OptionCategory Ours("attnquant options");

struct Switch : cl::opt<bool> {
  Switch(StringRef Name, StringRef Help)
      : opt(Name, cl::desc(Help), cl::cat(Ours)) {}
};

struct Value : cl::opt<std::string> {
  Value(StringRef Name, StringRef What, StringRef Help)
      : opt(Name, cl::value_desc(What), cl::desc(Help), cl::cat(Ours)) {}
};

struct Values : cl::list<std::string> {
  Values(StringRef Name, StringRef What, StringRef Help)
      : list(Name, cl::value_desc(What), cl::desc(Help), cl::cat(Ours)) {}
};

cl::list<std::string> Files(cl::Positional, cl::cat(Ours),
                            cl::desc("[FILE...] [-- compiler flags]"));
Value Database("p", "DIR", "The folder that holds compile_commands.json");

Switch InPlace("in-place", "Edit the files");
cl::alias InPlaceShort("i", cl::aliasopt(InPlace), cl::NotHidden,
                       cl::desc("The same as --in-place"));
Switch Check("check", "Exit with 1 if an edit is pending");
Switch Print("print", "Print the whole rewritten text");
Value OutputDir("output-dir", "DIR", "Write a rewritten mirror of the tree");
Value Stamp("stamp", "FILE",
            "With --output-dir: touch FILE, and list its inputs in FILE.d");
Value ExportFixes("export-fixes", "FILE",
                  "Write the edits for clang-apply-replacements");
Switch Revert("revert", "Remove what attnquant added");
Value Report("report", "FILE", "Write the JSON report; - is stdout");
Switch Explain("explain", "Trace each site from scores to context");
Switch Strict("strict", "Exit with 1 if attention was left unwrapped");

cl::list<std::string> Ops("ops", cl::CommaSeparated, cl::value_desc("LIST"),
                          cl::cat(Ours));
enum class KvPlace { Product, Cache };
cl::opt<KvPlace>
    KvAt("kv-at", cl::desc("Where k and v are wrapped"), cl::cat(Ours),
         cl::values(clEnumValN(KvPlace::Product, "product",
                               "At the products (default)"),
                    clEnumValN(KvPlace::Cache, "cache",
                               "Where new tokens enter the KV cache")));
Switch Pack("pack", "As --kv-at=cache, and let the cache hold codes");

Values Classes("class", "REGEX", "Rewrite only the classes that match");
Values ExcludedClasses("exclude-class", "REGEX",
                       "Leave the classes that match alone");
Values AssumedAttention("assume-attention", "REGEX",
                        "Take two products in these classes for attention, "
                        "even without a softmax");
Value Root("root", "DIR",
           "Edit only below DIR (default: the git top level, else here)");
Values Excludes("exclude", "GLOB", "Leave the files that match alone");

cl::opt<unsigned> Jobs("j", cl::Prefix, cl::value_desc("N"), cl::cat(Ours),
                       cl::desc("Threads (default: one for each core)"));
Value CacheDir("cache-dir", "DIR",
               "Where parsed LibTorch headers are kept (default: "
               "$ATTNQUANT_CACHE_DIR, else ~/.cache/attnquant/headers)");
Switch NoCache("no-cache", "Neither read nor write the cache");
Switch CMakeDir("cmake-dir", "Print the folder to give CMake as attnquant_DIR");

// Private to attnquant_rewrite.
cl::list<std::string> CMakeTargets("cmake-target", cl::ReallyHidden,
                                   cl::cat(Ours));

std::string cacheFolder() {
  if (NoCache)
    return "";
  if (!CacheDir.empty())
    return CacheDir;
  if (const char *Folder = getenv("ATTNQUANT_CACHE_DIR"); Folder && *Folder)
    return Folder;
  SmallString<256> Folder;
  if (sys::path::cache_directory(Folder))
    sys::path::append(Folder, "attnquant", "headers");
  return Folder.str().str();
}

int printCMakeDir() {
  std::string Folder = attnquant::driver::besideTool(ATTNQUANT_CMAKE_DIR);
  if (!attnquant::driver::holds(Folder, "attnquant-config.cmake")) {
    errs() << "attnquant: error: " << Folder
           << " holds no CMake package. Install attnquant, and ask the "
              "installed one\n";
    return attnquant::driver::Failed;
  }
  outs() << Folder << "\n";
  return 0;
}

} // namespace

int main(int Count, const char **Arguments) {
  attnquant::driver::exitOnFatalErrors();
  // A file size limit should be an error, not the end of the process.
  std::signal(SIGXFSZ, SIG_IGN);
#ifdef __GLIBC__
  // An AST is many small blocks. Growing the heap in large steps saves a tenth
  // of a parse.
  mallopt(M_TOP_PAD, 64 << 20);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
#endif

  attnquant::driver::Options Asked;
  const char **End = Arguments + Count;
  const char **Dashes = std::find(Arguments, End, StringRef("--"));
  if (Dashes != End)
    Asked.Flags.emplace(Dashes + 1, End);

  std::string OpsHelp =
      "What to wrap (default: attention): " +
      join(make_first_range(attnquant::allAnnotators()), ", ");
  Ops.setDescription(OpsHelp);
  cl::HideUnrelatedOptions(Ours);
  cl::SetVersionPrinter([](raw_ostream &Out) {
    Out << "attnquant " ATTNQUANT_VERSION " (Clang " LLVM_VERSION_STRING ")\n";
  });
  if (!cl::ParseCommandLineOptions(Dashes - Arguments, Arguments, Overview,
                                   &errs()))
    return attnquant::driver::Failed;

  if (CMakeDir)
    return printCMakeDir();

  Asked.Files = Files;
  Asked.Database = Database;
  Asked.InPlace = InPlace;
  Asked.Check = Check;
  Asked.Print = Print;
  Asked.Revert = Revert;
  Asked.Explain = Explain;
  Asked.Strict = Strict;
  Asked.OutputDir = OutputDir;
  Asked.Stamp = Stamp;
  Asked.ExportFixes = ExportFixes;
  Asked.Report = Report;
  Asked.Root = Root;
  Asked.Excludes = Excludes;
  Asked.Classes = Classes;
  Asked.ExcludedClasses = ExcludedClasses;
  Asked.AssumedAttention = AssumedAttention;
  if (!Ops.empty())
    Asked.Ops = Ops;
  Asked.KvAtCache = KvAt.getNumOccurrences() ? KvAt == KvPlace::Cache : Pack;
  Asked.Pack = Pack;
  Asked.Jobs = Jobs;
  Asked.CacheDir = cacheFolder();
  Asked.CMakeTargets = CMakeTargets;
  return attnquant::driver::run(Asked);
}
