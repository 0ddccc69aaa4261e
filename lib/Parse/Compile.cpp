#include "Parse/Compile.h"

#include "Parse/Invocation.h"
#include "Parse/Precompile.h"

#include "clang/AST/ASTContext.h"
#include "clang/AST/DeclTemplate.h"
#include "clang/Frontend/CompilerInstance.h"
#include "clang/Frontend/FrontendAction.h"
#include "clang/Lex/PreprocessorOptions.h"
#include "clang/Sema/Sema.h"
#include "clang/Sema/SemaConsumer.h"

using namespace clang;
using namespace llvm;

namespace attnquant::driver {
namespace {

/// Tells whose file a location is in.
class Authors {
public:
  Authors(const Scan &Scanned, Sources &Files, Snapshot &View)
      : Files(Files), View(View) {
    for (const InputFile *File : Scanned.Users.Files)
      if (auto Status = View.status(File->Path))
        Users[Status->getUniqueID()] = File;
  }

  const InputFile *user(const SourceManager &Manager, FileID File) const {
    const FileEntry *Entry = Manager.getFileEntryForID(File);
    return Entry ? Users.lookup(Entry->getUniqueID()) : nullptr;
  }

  std::string path(const SourceManager &Manager, FileID File) const {
    if (const InputFile *User = user(Manager, File))
      return User->Path;
    OptionalFileEntryRef Entry = Manager.getFileEntryRefForID(File);
    SmallString<256> Path(Entry ? Entry->getName() : "");
    if (Entry)
      (void)View.makeAbsolute(Path);
    return Path.str().str();
  }

  /// Whether a user or the runtime wrote it.
  bool isOurs(const SourceManager &Manager, SourceLocation Where) {
    if (Where.isInvalid() || Manager.isLoadedSourceLocation(Where))
      return false;
    FileID File = Manager.getFileID(Manager.getExpansionLoc(Where));
    auto [It, IsNew] = Ours.try_emplace(File);
    if (IsNew)
      It->second = user(Manager, File) || Files.isRuntime(path(Manager, File));
    return It->second;
  }

private:
  Sources &Files;
  Snapshot &View;
  DenseMap<sys::fs::UniqueID, const InputFile *> Users;
  DenseMap<FileID, bool> Ours;
};

class ErrorList : public DiagnosticConsumer {
public:
  explicit ErrorList(const Authors &Who) : Who(Who) {}

  void HandleDiagnostic(DiagnosticsEngine::Level Level,
                        const Diagnostic &Info) override {
    DiagnosticConsumer::HandleDiagnostic(Level, Info);
    if (Level != DiagnosticsEngine::Note)
      InError = Level >= DiagnosticsEngine::Error;
    if (!InError)
      return;
    if (Level != DiagnosticsEngine::Note) {
      SmallString<256> Message;
      Info.FormatDiagnostic(Message);
      StringRef Flag =
          Info.getDiags()->getDiagnosticIDs()->getWarningOptionForDiag(
              Info.getID());
      Errors.push_back({Message.str().str(), {}, !Flag.empty()});
    }
    if (Info.getLocation().isInvalid())
      return;
    const SourceManager &Manager = Info.getSourceManager();
    auto [File, Offset] =
        Manager.getDecomposedLoc(Manager.getFileLoc(Info.getLocation()));
    if (std::string Path = Who.path(Manager, File); !Path.empty())
      Errors.back().Spots.push_back({{Path, Manager.getLineNumber(File, Offset),
                                      Manager.getColumnNumber(File, Offset)},
                                     Offset,
                                     Who.user(Manager, File) != nullptr});
  }

  std::vector<CompileError> Errors;

private:
  const Authors &Who;
  bool InError = false;
};

/// Leaves out the instantiations that no edit can change, which are most.
class Instantiator : public SemaConsumer {
public:
  Instantiator(const SourceManager &Manager, Authors &Who)
      : Manager(Manager), Who(Who) {}

  void InitializeSema(Sema &Given) override { Actions = &Given; }

  bool shouldSkipFunctionBody(Decl *Function) override {
    return !isTemplateBody(*Function) && !isOurs(*Function);
  }

  void HandleCXXImplicitFunctionInstantiation(FunctionDecl *Function) override {
    if (!involvesOurs(Function))
      skipInstantiation(*Function);
  }

  void HandleTagDeclDefinition(TagDecl *Tag) override {
    if (auto *Record = dyn_cast<CXXRecordDecl>(Tag);
        Record && !Record->isTemplated() && isOurs(*Record))
      Records.push_back(Record);
  }

  void HandleInterestingDecl(DeclGroupRef) override {}

  /// A member's initializer is instantiated only where its class is
  /// constructed, which may be in code that this run does not see.
  void HandleTranslationUnit(ASTContext &) override {
    for (const CXXRecordDecl *Record : std::exchange(Records, {}))
      for (const FieldDecl *Field : Record->fields())
        if (Expr *Initializer = Field->getInClassInitializer();
            Initializer && isQuantizer(Field->getType()))
          Actions->MarkDeclarationsReferencedInExpr(Initializer);
    Actions->PerformPendingInstantiations();
  }

private:
  static bool isQuantizer(QualType Type) {
    const TagDecl *Tag = Type->getAsTagDecl();
    const auto *Scope =
        Tag ? dyn_cast<NamespaceDecl>(Tag->getDeclContext()) : nullptr;
    return Scope && Scope->getName() == "attnquant";
  }

  bool isOurs(const Decl &What) {
    return Who.isOurs(Manager, What.getLocation());
  }

  /// It is ours, or it or a scope around it has such a template argument.
  bool involvesOurs(const Decl *What) {
    if (!What || isa<NamespaceDecl, TranslationUnitDecl>(What))
      return false;
    if (auto [It, IsNew] = Involved.try_emplace(What); !IsNew)
      return It->second;
    ArrayRef<TemplateArgument> Arguments;
    if (const auto *Class = dyn_cast<ClassTemplateSpecializationDecl>(What))
      Arguments = Class->getTemplateArgs().asArray();
    if (const auto *Function = dyn_cast<FunctionDecl>(What))
      if (const auto *List = Function->getTemplateSpecializationArgs())
        Arguments = List->asArray();
    bool Result = isOurs(*What) || involvesOurs(Arguments) ||
                  involvesOurs(cast<Decl>(What->getDeclContext()));
    return Involved[What] = Result;
  }

  bool involvesOurs(ArrayRef<TemplateArgument> Arguments) {
    return any_of(Arguments, [&](const TemplateArgument &Each) {
      switch (Each.getKind()) {
      case TemplateArgument::Type:
        return involvesOurs(Each.getAsType());
      case TemplateArgument::Declaration:
        return involvesOurs(Each.getAsDecl());
      case TemplateArgument::Template:
        return involvesOurs(Each.getAsTemplate().getAsTemplateDecl());
      case TemplateArgument::Pack:
        return involvesOurs(Each.getPackAsArray());
      default:
        return false;
      }
    });
  }

  bool involvesOurs(QualType Given) {
    const clang::Type *Type = Given->getBaseElementTypeUnsafe();
    if (const auto *Member = Type->getAs<MemberPointerType>();
        Member && involvesOurs(Member->getMostRecentCXXRecordDecl()))
      return true;
    if (QualType Pointee = Type->getPointeeType(); !Pointee.isNull())
      return involvesOurs(Pointee);
    if (const auto *Function = Type->getAs<FunctionProtoType>())
      return involvesOurs(Function->getReturnType()) ||
             any_of(Function->getParamTypes(),
                    [&](QualType Each) { return involvesOurs(Each); });
    return involvesOurs(Type->getAsTagDecl());
  }

  const SourceManager &Manager;
  Authors &Who;
  Sema *Actions = nullptr;
  std::vector<const CXXRecordDecl *> Records;
  DenseMap<const Decl *, bool> Involved;
};

class CompileAction : public ASTFrontendAction {
public:
  CompileAction(Authors &Who, ErrorList &Found) : Who(Who), Found(Found) {}

  bool BeginInvocation(CompilerInstance &Compiler) override {
    Compiler.getDiagnostics().setClient(&Found, /*ShouldOwnClient=*/false);
    return true;
  }

  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance &Compiler,
                                                 StringRef) override {
    return std::make_unique<Instantiator>(Compiler.getSourceManager(), Who);
  }

private:
  Authors &Who;
  ErrorList &Found;
};

} // namespace

std::vector<CompileError>
compile(const Command &Unit, const Scan &Scanned, Sources &Files,
        const MemoryBuffer *Header,
        const std::map<std::string, std::string> &Texts) {
  CompilerInvocation Settings(*Scanned.Settings);
  DiagnosticOptions &Diagnostics = Settings.getDiagnosticOpts();
  // Brings back the warnings that are errors by default.
  Diagnostics.Warnings.clear();
  Diagnostics.ErrorLimit = 0;
  Diagnostics.TemplateBacktraceLimit = 0;
  Settings.getLangOpts().SpellChecking = false;
  for (const auto &[Path, Text] : Texts)
    Settings.getPreprocessorOpts().addRemappedFile(
        Path, MemoryBuffer::getMemBuffer(Text, Path).release());

  auto View = Files.open(Unit.Directory);
  Authors Who(Scanned, Files, *View);
  ErrorList Found(Who);
  auto Action = std::make_unique<CompileAction>(Who, Found);
  std::optional<std::string> Failure =
      Header ? runAfter(*Header, Scanned, Settings, *View, std::move(Action))
             : runAction(Settings, View, std::move(Action));
  if (Failure && Found.Errors.empty())
    Found.Errors.push_back({*Failure});
  return std::move(Found.Errors);
}

} // namespace attnquant::driver
