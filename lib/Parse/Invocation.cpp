#include "Parse/Invocation.h"

#include "Base/Paths.h"
#include "Parse/BuiltinHeaders.h"
#include "Parse/Compiler.h"
#include "Parse/Sources.h"
#include "Parse/Toolchain.h"

#include "clang/Basic/Version.h"
#include "clang/Driver/Options.h"
#include "clang/Frontend/CompilerInstance.h"
#include "clang/Frontend/TextDiagnosticPrinter.h"
#include "clang/Frontend/Utils.h"
#include "clang/Lex/HeaderSearchOptions.h"
#include "clang/Lex/PreprocessorOptions.h"
#include "clang/Tooling/Tooling.h"
#include "llvm/Support/TargetSelect.h"

using namespace clang;
using namespace llvm;
namespace options = clang::driver::options;

namespace attnquant::driver {
namespace {

/// Collects diagnostics as the compiler would print them.
class Transcript {
public:
  Transcript() : Stream(Text), Printer(Stream, options()) {}

#if LLVM_VERSION_MAJOR >= 21
  DiagnosticOptions &options() { return *Options; }
#else
  DiagnosticOptions *options() { return Options.get(); }
#endif
  DiagnosticConsumer *consumer() { return &Printer; }
  const std::string &text() const { return Text; }

private:
#if LLVM_VERSION_MAJOR >= 21
  std::unique_ptr<DiagnosticOptions> Options{new DiagnosticOptions};
#else
  IntrusiveRefCntPtr<DiagnosticOptions> Options{new DiagnosticOptions};
#endif
  std::string Text;
  raw_string_ostream Stream;
  TextDiagnosticPrinter Printer;
};

/// Flags that would make the driver plan other jobs, print, or write files.
bool isBesideThePoint(StringRef Flag) {
  for (StringRef Prefix :
       {"-save-temps", "--save-temps", "-fmodule", "-fdeps-", "-fplugin", "-MJ",
        "-ftime-", "-fprofile-", "--serialize-diagnostics"})
    if (Flag.starts_with(Prefix))
      return true;
  return is_contained<std::initializer_list<StringRef>>(
      {"-v", "-###", "-E", "-M", "-MM", "-H"}, Flag);
}

std::vector<std::string> repairFlags(const Command &Unit,
                                     const CompilerDefaults *Defaults,
                                     std::string &Ignored) {
  // The compiler's folder and name tell the driver its target, and where to
  // guess at its standard library.
  std::string Compiler = compilerOf(Unit);
  // CMake leaves out a standard that is the compiler's own. Later flags win.
  std::vector<std::string> Flags = {Compiler, Defaults && !Defaults->HasCxx20
                                                  ? "-std=gnu++17"
                                                  : "-std=gnu++20"};
  if (Defaults)
    Flags.emplace_back("-nostdinc");
  // Such a file beside GCC belongs to some Clang.
  if (Defaults && !Defaults->IsClang)
    Flags.emplace_back("--no-default-config");
  ArrayRef<std::string> Words = ArrayRef(Unit.Arguments).drop_front();
  opt::InputArgList Given = Unit.flags();
  for (auto It = Given.begin(); It != Given.end(); ++It) {
    const opt::Option &Kind = (*It)->getOption();
    size_t First = (*It)->getIndex();
    size_t End = std::next(It) == Given.end() ? Words.size()
                                              : (*std::next(It))->getIndex();
    if (isBesideThePoint(Words[First]))
      continue;
    // After an unknown flag, the driver would not read its configuration files.
    if (Kind.matches(options::OPT_UNKNOWN) ||
        Kind.hasFlag(options::Unsupported))
      Ignored += "warning: unknown flag " + Words[First] + "\n";
    else
      Flags.insert(Flags.end(), Words.begin() + First, Words.begin() + End);
  }
  Flags.insert(find(Flags, "--"),
               {"-w", "-fsyntax-only", "-resource-dir", resourceFolder()});
  [[maybe_unused]] static const bool TargetsKnown =
      (InitializeAllTargetInfos(), true);
  tooling::addTargetAndModeForProgramName(Flags, Compiler);
  return Flags;
}

class GivenAction : public tooling::FrontendActionFactory {
public:
  explicit GivenAction(std::unique_ptr<FrontendAction> Action)
      : Action(std::move(Action)) {}
  std::unique_ptr<FrontendAction> create() override {
    return std::move(Action);
  }

private:
  std::unique_ptr<FrontendAction> Action;
};

} // namespace

Expected<std::shared_ptr<CompilerInvocation>>
makeInvocation(const Command &Unit, std::string &Ignored) {
  if (!Unit.Problem.empty())
    return failure(Unit.Problem);
  const CompilerDefaults *Defaults = defaultsOf(Unit);
  std::vector<std::string> Flags = repairFlags(Unit, Defaults, Ignored);
  std::vector<const char *> Arguments;
  Arguments.reserve(Flags.size());
  for (const std::string &Flag : Flags)
    Arguments.push_back(Flag.c_str());

  Transcript Driver;
  CreateInvocationOptions Options;
  Options.Diags = new DiagnosticsEngine(new DiagnosticIDs, Driver.options(),
                                        Driver.consumer(),
                                        /*ShouldOwnClient=*/false);
  Options.Diags->setIgnoreAllWarnings(true);
  Options.VFS = vfs::createPhysicalFileSystem().release();
  Options.RecoverOnError = true;
  if (auto Problem = Options.VFS->setCurrentWorkingDirectory(Unit.Directory))
    return cannot("enter", Unit.Directory, Problem);
  std::shared_ptr<CompilerInvocation> Settings =
      createInvocation(Arguments, Options);
  Ignored += Driver.text();
  if (!Settings || Settings->getFrontendOpts().Inputs.size() != 1)
    return failure("the compile command is not usable: " +
                   StringRef(Ignored).rtrim().str());

  FrontendOptions &Frontend = Settings->getFrontendOpts();
  Frontend.DisableFree = false;
  Frontend.SkipFunctionBodies = true;
  Frontend.OutputFile.clear();
  Frontend.Plugins.clear();
  Frontend.AddPluginActions.clear();
  Settings->getDependencyOutputOpts() = DependencyOutputOptions();

  DiagnosticOptions &Diagnostics = Settings->getDiagnosticOpts();
  // Unlike -w, this also covers what Clang alone treats as an error.
  Diagnostics.Warnings = {"no-everything"};
  Diagnostics.VerifyDiagnostics = false;
  // Keeps "1 error generated" off the process's own stderr.
  Diagnostics.ShowCarets = false;

  PreprocessorOptions &Preprocessor = Settings->getPreprocessorOpts();
  Preprocessor.ImplicitPCHInclude.clear();
  Preprocessor.Includes =
      expandForcedIncludes(Preprocessor.Includes, Unit.Directory);
  HeaderSearchOptions &Search = Settings->getHeaderSearchOpts();
  auto Add = [&](ArrayRef<std::string> Folders, frontend::IncludeDirGroup In) {
    for (const std::string &Folder : Folders)
      Search.AddPath(Folder, In, /*IsFramework=*/false, /*IgnoreSysRoot=*/true);
  };
  if (Defaults)
    Add(Defaults->SystemFolders, frontend::System);
  Add(BuiltinFolder.str(), frontend::After);
  if (Defaults)
    Add(Defaults->PrivateFolders, frontend::After);
  return Settings;
}

std::optional<std::string> runAction(const CompilerInvocation &Settings,
                                     IntrusiveRefCntPtr<vfs::FileSystem> Files,
                                     std::unique_ptr<FrontendAction> Action) {
  Transcript Errors;
  auto Manager =
      makeIntrusiveRefCnt<FileManager>(FileSystemOptions(), std::move(Files));
  bool Succeeded =
      GivenAction(std::move(Action))
          .runInvocation(
              std::make_shared<CompilerInvocation>(Settings), Manager.get(),
              std::make_shared<PCHContainerOperations>(), Errors.consumer());
  if (Succeeded)
    return std::nullopt;
  return Errors.text();
}

} // namespace attnquant::driver
