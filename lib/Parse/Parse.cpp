#include "Parse/Parse.h"

#include "Parse/Invocation.h"
#include "Parse/Precompile.h"
#include "Syntax/Extract.h"

#include "clang/AST/ASTConsumer.h"
#include "clang/AST/ASTContext.h"
#include "clang/Frontend/CompilerInstance.h"
#include "clang/Frontend/FrontendAction.h"
#include "clang/Lex/Preprocessor.h"

using namespace clang;
using namespace llvm;

namespace attnquant::driver {
namespace {

struct Job {
  const Scan &Scanned;
  Sources &Files;
  Snapshot &View;
  Parsed Result = {};
  /// LibTorch is named before it is included, which only the cache would allow.
  bool UsesLibTorchEarly = false;
};

class Watcher : public PPCallbacks {
public:
  Watcher(Preprocessor &PP, Job &Work, std::vector<SourceRange> &Inactive)
      : PP(PP), Work(Work), Inactive(Inactive) {
    PP.setTokenWatcher([this](const clang::Token &Next) { see(Next); });
  }

  void SourceRangeSkipped(SourceRange Range, SourceLocation) override {
    Inactive.push_back(Range);
  }

  void InclusionDirective(SourceLocation, const clang::Token &, StringRef, bool,
                          CharSourceRange, OptionalFileEntryRef File, StringRef,
                          StringRef, const clang::Module *, bool,
                          SrcMgr::CharacteristicKind) override {
    if (!File || Included)
      return;
    SmallString<256> Path(File->getName());
    (void)Work.View.makeAbsolute(Path);
    if ((Included = Work.Files.isLibTorch(Path)))
      PP.setTokenWatcher(nullptr);
  }

private:
  void see(const clang::Token &Next) {
    Work.UsesLibTorchEarly |= AfterNamespace && Next.is(tok::coloncolon);
    const IdentifierInfo *Word =
        Next.is(tok::identifier) ? Next.getIdentifierInfo() : nullptr;
    AfterNamespace = Word && (Word->isStr("torch") || Word->isStr("at") ||
                              Word->isStr("c10"));
  }

  Preprocessor &PP;
  Job &Work;
  std::vector<SourceRange> &Inactive;
  bool Included = false;
  bool AfterNamespace = false;
};

class Consumer : public ASTConsumer {
public:
  Consumer(Preprocessor &PP, Job &Work)
      : Manager(PP.getSourceManager()), Work(Work) {
    PP.addPPCallbacks(std::make_unique<Watcher>(PP, Work, Inactive));
    watchStringizing(PP, Stringized);
    for (const InputFile *File : Work.Scanned.Users.Files)
      if (auto Status = Work.View.status(File->Path))
        Users[Status->getUniqueID()] = File;
  }

  bool shouldSkipFunctionBody(Decl *Function) override {
    return !userFile(
        Manager.getFileID(Manager.getExpansionLoc(Function->getLocation())));
  }

  void HandleCXXImplicitFunctionInstantiation(FunctionDecl *Function) override {
    if (shouldSkipFunctionBody(Function))
      skipInstantiation(*Function);
  }

  bool HandleTopLevelDecl(DeclGroupRef Group) override {
    for (Decl *Each : Group)
      // Sema also hands over the functions that it instantiates.
      if (auto *Body = dyn_cast<FunctionDecl>(Each);
          !Body || !Body->isTemplateInstantiation())
        TopLevel.push_back(Each);
    return true;
  }

  /// These come from the precompiled header.
  void HandleInterestingDecl(DeclGroupRef) override {}

  void HandleTranslationUnit(ASTContext &Context) override {
    if (Context.getDiagnostics().hasErrorOccurred())
      return;
    auto UserPath = [&](FileID File) -> std::optional<std::string> {
      if (const InputFile *User = userFile(File))
        return User->Path;
      return std::nullopt;
    };
    Work.Result.Code =
        extract({Context, TopLevel, UserPath, Inactive, Stringized});
  }

private:
  const InputFile *userFile(FileID File) const {
    if (File.isInvalid() || Manager.isLoadedFileID(File))
      return nullptr;
    const FileEntry *Entry = Manager.getFileEntryForID(File);
    return Entry ? Users.lookup(Entry->getUniqueID()) : nullptr;
  }

  SourceManager &Manager;
  Job &Work;
  DenseMap<sys::fs::UniqueID, const InputFile *> Users;
  std::vector<Decl *> TopLevel;
  std::vector<SourceRange> Inactive;
  StringizedTokens Stringized;
};

class ParseAction : public ASTFrontendAction {
public:
  explicit ParseAction(Job &Work) : Work(Work) {}

  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance &Compiler,
                                                 StringRef) override {
    return std::make_unique<Consumer>(Compiler.getPreprocessor(), Work);
  }

private:
  Job &Work;
};

/// None if the result could differ from that of a plain parse.
std::optional<Parsed> parseAfter(const MemoryBuffer &Header, Job Work) {
  if (runAfter(Header, Work.Scanned, *Work.Scanned.Settings, Work.View,
               std::make_unique<ParseAction>(Work)) ||
      Work.UsesLibTorchEarly)
    return std::nullopt;
  return std::move(Work.Result);
}

} // namespace

Parsed parse(const Command &Unit, const Scan &Scanned, Sources &Files,
             Cache &Headers) {
  if (Scanned.Errors)
    return {{}, Scanned.Errors};
  auto View = Files.open(Unit.Directory);
  if (const MemoryBuffer *Header = Headers.get(Unit, Scanned))
    if (auto Result = parseAfter(*Header, {Scanned, Files, *View}))
      return std::move(*Result);

  Job Work{Scanned, Files, *View};
  if (auto Errors = runAction(*Scanned.Settings, View,
                              std::make_unique<ParseAction>(Work)))
    return {{}, Errors};
  return std::move(Work.Result);
}

} // namespace attnquant::driver
