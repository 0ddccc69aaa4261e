#include "Parse/Precompile.h"

#include "Base/Known.h"
#include "Base/Paths.h"
#include "Parse/BuiltinHeaders.h"
#include "Parse/Invocation.h"

#include "clang/Frontend/CompilerInstance.h"
#include "clang/Frontend/FrontendAction.h"
#include "clang/Lex/HeaderSearchOptions.h"
#include "clang/Lex/PreprocessorOptions.h"
#include "clang/Serialization/ASTWriter.h"
#include "llvm/Support/SmallVectorMemoryBuffer.h"

using namespace clang;
using namespace llvm;

namespace attnquant::driver {
namespace {

/// For each block of a namespace, Sema and the writer search all the others for
/// one that is marked so, and LibTorch opens `at` thousands of times.
void markNamespacesReferenced(Decl &Outer) {
  if (auto *Namespace = dyn_cast<NamespaceDecl>(&Outer)) {
    Namespace->setReferenced();
    for (Decl *Inner : Namespace->decls())
      markNamespacesReferenced(*Inner);
  }
}

class Generator : public PCHGenerator {
public:
  using PCHGenerator::PCHGenerator;

  bool shouldSkipFunctionBody(Decl *Function) override {
    return !isTemplateBody(*Function);
  }

  void HandleCXXImplicitFunctionInstantiation(FunctionDecl *Function) override {
    skipInstantiation(*Function);
  }

  bool HandleTopLevelDecl(DeclGroupRef Group) override {
    for (Decl *Each : Group)
      markNamespacesReferenced(*Each);
    return true;
  }
};

/// Into memory, because Clang aborts when it cannot write its own output.
class Precompile : public ASTFrontendAction {
public:
  explicit Precompile(std::shared_ptr<PCHBuffer> Output)
      : Output(std::move(Output)) {}

  TranslationUnitKind getTranslationUnitKind() override { return TU_Prefix; }

  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance &Compiler,
                                                 StringRef) override {
    Compiler.getLangOpts().CompilingPCH = true;
    return std::make_unique<Generator>(
        Compiler.getPreprocessor(), Compiler.getModuleCache(),
        /*OutputFile=*/"", /*isysroot=*/"", Output,
        Compiler.getFrontendOpts().ModuleFileExtensions);
  }

private:
  std::shared_ptr<PCHBuffer> Output;
};

CompilerInvocation precompileSettings(const Command &Unit,
                                      const Scan &Scanned) {
  CompilerInvocation Settings(*Scanned.Settings);
  FrontendOptions &Frontend = Settings.getFrontendOpts();
  Frontend.Inputs = {
      FrontendInputFile(joinPath(BuiltinFolder, "attnquant-prefix.h"),
                        InputKind(clang::Language::CXX))};
  Frontend.ProgramAction = frontend::GeneratePCH;
  Settings.getLangOpts().PCHInstantiateTemplates = true;
  PreprocessorOptions &Preprocessor = Settings.getPreprocessorOpts();
  Preprocessor.Macros = known(Scanned.Shared).Macros;
  Preprocessor.MacroIncludes.clear();
  Preprocessor.Includes = {known(Scanned.Shared).Header};
  // The entry holds these paths, and outlives the project's links.
  for (auto &Folder : Settings.getHeaderSearchOpts().UserEntries)
    if (Folder.IgnoreSysRoot)
      Folder.Path = realPath(joinPath(Unit.Directory, Folder.Path));
  return Settings;
}

} // namespace

bool isTemplateBody(const Decl &Function) { return Function.isTemplated(); }

void skipInstantiation(FunctionDecl &Function) {
  // Sema instantiates no function that counts as defined.
  if (!Function.getReturnType()->isUndeducedType())
    Function.setHasSkippedBody();
}

std::unique_ptr<MemoryBuffer> precompile(const Command &Unit,
                                         const Scan &Scanned, Sources &Files) {
  auto Output = std::make_shared<PCHBuffer>();
  if (runAction(precompileSettings(Unit, Scanned), Files.open(Unit.Directory),
                std::make_unique<Precompile>(Output)) ||
      !Output->IsComplete)
    return nullptr;
  return std::make_unique<SmallVectorMemoryBuffer>(
      std::move(Output->Data), /*RequiresNullTerminator=*/false);
}

std::optional<std::string> runAfter(const MemoryBuffer &Header,
                                    const Scan &Scanned,
                                    CompilerInvocation Settings, Snapshot &View,
                                    std::unique_ptr<FrontendAction> Action) {
  std::string Path = joinPath(BuiltinFolder, "prefix.pch");
  auto Memory = makeIntrusiveRefCnt<vfs::InMemoryFileSystem>();
  Memory->addFileNoOwn(Path, /*ModificationTime=*/0, Header.getMemBufferRef());
  auto Layers = makeIntrusiveRefCnt<vfs::OverlayFileSystem>(&View);
  Layers->pushOverlay(Memory);

  PreprocessorOptions &Preprocessor = Settings.getPreprocessorOpts();
  Preprocessor.ImplicitPCHInclude = Path;
  // The key has settled that it fits, and Clang would insist on equal flags.
  Preprocessor.DisablePCHOrModuleValidation =
      DisableValidationForModuleKind::PCH;
  // The header has seen these, and may have changed them since.
  erase_if(Preprocessor.Macros, [&](const auto &Flag) {
    return is_contained(known(Scanned.Shared).Macros, Flag);
  });
  return runAction(Settings, Layers, std::move(Action));
}

} // namespace attnquant::driver
