#include "Parse/Scan.h"

#include "Base/Paths.h"
#include "Parse/Invocation.h"
#include "Parse/Words.h"

#include "clang/Basic/Version.h"
#include "clang/Frontend/CompilerInstance.h"
#include "clang/Frontend/FrontendActions.h"
#include "clang/Lex/HeaderSearchOptions.h"
#include "clang/Lex/Preprocessor.h"
#include "clang/Lex/PreprocessorOptions.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/xxhash.h"

#include <fmt/format.h>

using namespace clang;
using namespace llvm;

namespace attnquant::driver {
namespace {

struct Header {
  std::string Path;
  /// Null for all but users' files.
  const InputFile *User = nullptr;
  bool LibTorch = false;
  SetVector<Header *> Includes = {};
  /// It defines a macro that a user's file has tested before.
  bool AnswersTest = false;
};

/// An #include of LibTorch from outside it.
struct Entrance {
  Header *To;
  /// How many of History::UserMacros came before it.
  size_t MacrosBefore;
};

/// What the preprocessor did.
struct History {
  std::map<const FileEntry *, Header> Headers;
  std::vector<Entrance> Entrances;
  /// Defined or undefined in users' files, in order.
  std::vector<std::string> UserMacros;
  /// Macros from elsewhere whose bodies may hold attention.
  StringSet<> AttentionMacros;
  std::string BuiltinMacros;
};

class Recorder : public PPCallbacks {
public:
  Recorder(Preprocessor &PP, Sources &Files, Snapshot &View, History &Seen,
           Scan &Result)
      : PP(PP), Manager(PP.getSourceManager()), Files(Files), View(View),
        Seen(Seen), Result(Result) {
    header(*Manager.getFileEntryRefForID(Manager.getMainFileID()),
           /*System=*/false);
    Seen.BuiltinMacros =
        StringRef(PP.getPredefines()).split("<command line>").first.str();
  }

  void LexedFileChanged(FileID File, LexedFileChangeReason,
                        SrcMgr::CharacteristicKind, FileID,
                        SourceLocation) override {
    auto It = Seen.Headers.find(Manager.getFileEntryForID(File));
    Current = It == Seen.Headers.end() ? nullptr : &It->second;
  }

  void InclusionDirective(SourceLocation Hash, const Token &, StringRef, bool,
                          CharSourceRange, OptionalFileEntryRef File, StringRef,
                          StringRef, const clang::Module *, bool,
                          SrcMgr::CharacteristicKind Kind) override {
    if (!File)
      return;
    bool FromLibrary = Current && !Current->User;
    Header &To = header(*File, FromLibrary || SrcMgr::isSystem(Kind));
    if (Current)
      Current->Includes.insert(&To);
    if (To.LibTorch && !(Current && Current->LibTorch))
      Seen.Entrances.push_back({&To, Seen.UserMacros.size()});
    if (FromLibrary || !To.User)
      return;
    if (!Current)
      return Result.Users.Inclusions.push_back(
          {nullptr, nullptr, To.User, false});
    for (const IncludeLine &Line : Current->User->Includes)
      if (Line.Hash == Manager.getFileOffset(Hash))
        Result.Users.Inclusions.push_back(
            {Current->User, &Line, To.User, false});
  }

  void HasInclude(SourceLocation Name, StringRef, bool IsAngled,
                  OptionalFileEntryRef File,
                  SrcMgr::CharacteristicKind) override {
    if (!Current || !Current->User)
      return;
    unsigned Offset = Manager.getFileOffset(Manager.getExpansionLoc(Name));
    SmallString<256> Path;
    if (File && !IsAngled)
      (void)View.getRealPath(File->getName(), Path);
    for (const Probe &Asked : Current->User->Probes)
      if (Asked.Name.empty() && Asked.Begin == Offset)
        Result.Users.Probes.push_back({&Asked, Path.str().str()});
  }

  void MacroDefined(const Token &Name, const MacroDirective *Macro) override {
    changed(Name);
    if (Current && (Current->User || Current->LibTorch))
      return;
    const MacroInfo &Info = *Macro->getMacroInfo();
    if (any_of(Info.tokens(), [&](const Token &Word) {
          const IdentifierInfo *Id = Word.getIdentifierInfo();
          return Id && (Seen.AttentionMacros.contains(Id->getName()) ||
                        (!Id->getName().starts_with("__") &&
                         Files.mayHoldSites(Id->getName())));
        }))
      Seen.AttentionMacros.insert(Name.getIdentifierInfo()->getName());
  }

  void MacroUndefined(const Token &Name, const MacroDefinition &,
                      const MacroDirective *) override {
    changed(Name);
  }

  void If(SourceLocation, SourceRange Condition, ConditionValueKind) override {
    tested(Condition);
  }
  void Elif(SourceLocation, SourceRange Condition, ConditionValueKind,
            SourceLocation) override {
    tested(Condition);
  }
  void Ifdef(SourceLocation, const Token &Name,
             const MacroDefinition &) override {
    tested(Name.getLocation());
  }
  void Ifndef(SourceLocation, const Token &Name,
              const MacroDefinition &) override {
    tested(Name.getLocation());
  }

private:
  Header &header(FileEntryRef File, bool System) {
    auto [It, IsNew] = Seen.Headers.try_emplace(&File.getFileEntry());
    Header &New = It->second;
    if (!IsNew)
      return New;
    SmallString<256> Path(File.getName());
    (void)View.makeAbsolute(Path);
    New.Path = Path.str();
    New.LibTorch = Files.isLibTorch(Path);
    if (!System && !New.LibTorch && !Files.isRuntime(Path) &&
        (New.User = Files.read(View, Path)))
      Result.Users.Files.insert(New.User);
    return New;
  }

  void changed(const Token &Name) {
    StringRef Word = Name.getIdentifierInfo()->getName();
    if (Current && Current->User)
      Seen.UserMacros.push_back(Word.str());
    else if (Current && Tested.contains(Word))
      Current->AnswersTest = true;
  }

  void tested(SourceRange Condition) {
    if (!Current || !Current->User)
      return;
    StringRef Text = Lexer::getSourceText(Manager.getExpansionRange(Condition),
                                          Manager, PP.getLangOpts());
    auto IsLetter = [](char C) { return isAsciiIdentifierContinue(C); };
    while (!(Text = Text.drop_until(IsLetter)).empty()) {
      Tested.insert(Text.take_while(IsLetter));
      Text = Text.drop_while(IsLetter);
    }
  }

  Preprocessor &PP;
  SourceManager &Manager;
  Sources &Files;
  Snapshot &View;
  History &Seen;
  Scan &Result;
  /// Null among the predefined macros and the flags.
  Header *Current = nullptr;
  StringSet<> Tested;
};

using Directives =
    std::optional<ArrayRef<dependency_directives_scan::Directive>>;

class ScanAction : public PreprocessOnlyAction {
public:
  ScanAction(Sources &Files, Snapshot &View, History &Seen, Scan &Result)
      : Files(Files), View(View), Seen(Seen), Result(Result) {}

  void ExecuteAction() override {
    Preprocessor &PP = getCompilerInstance().getPreprocessor();
    PP.addPPCallbacks(
        std::make_unique<Recorder>(PP, Files, View, Seen, Result));
#if LLVM_VERSION_MAJOR >= 21
    PP.setDependencyDirectivesGetter(Getter);
#else
    PP.getPreprocessorOpts().DependencyDirectivesForFile =
        [this](FileEntryRef File) { return directives(File); };
#endif
    PreprocessOnlyAction::ExecuteAction();
  }

private:
  Directives directives(FileEntryRef File) {
    auto Entry = View.getOrCreateFileSystemEntry(File.getName());
    if (Entry && View.ensureDirectiveTokensArePopulated(*Entry))
      return Entry->getDirectiveTokens();
    return std::nullopt;
  }

#if LLVM_VERSION_MAJOR >= 21
  struct DirectivesGetter : DependencyDirectivesGetter {
    ScanAction &Action;
    explicit DirectivesGetter(ScanAction &Action) : Action(Action) {}
    std::unique_ptr<DependencyDirectivesGetter>
    cloneFor(FileManager &) override {
      return std::make_unique<DirectivesGetter>(Action);
    }
    Directives operator()(FileEntryRef File) override {
      return Action.directives(File);
    }
  } Getter{*this};
#endif
  Sources &Files;
  Snapshot &View;
  History &Seen;
  Scan &Result;
};

SetVector<Header *> closureOf(Header *Start) {
  SetVector<Header *> Closure;
  Closure.insert(Start);
  for (size_t I = 0; I < Closure.size(); ++I)
    Closure.set_union(Closure[I]->Includes);
  return Closure;
}

StringRef macroName(StringRef Flag) {
  return Flag.take_until([](char C) { return C == '=' || C == '('; });
}

/// Everything but the macros and the include folders, which count only by
/// their effect. That lets targets with different flags share an entry.
std::string settingsKey(CompilerInvocation Settings) {
  Settings.getPreprocessorOpts().Macros.clear();
  Settings.getHeaderSearchOpts().Sysroot.clear();
  return getClangFullVersion() + Settings.getModuleHash();
}

/// Takes the LibTorch header that brings in the most, if nothing that comes
/// before it can tell that it was parsed first.
std::optional<Prefix> findPrefix(const History &Seen, Snapshot &View,
                                 const CompilerInvocation &Settings) {
  SetVector<Header *> Closure;
  size_t MacrosBefore = 0;
  SmallPtrSet<Header *, 16> Tried;
  for (const Entrance &Way : Seen.Entrances)
    if (Tried.insert(Way.To).second)
      if (auto Other = closureOf(Way.To); Other.size() > Closure.size()) {
        Closure = std::move(Other);
        MacrosBefore = Way.MacrosBefore;
      }
  if (Closure.empty())
    return std::nullopt;

  const auto &Flags = Settings.getPreprocessorOpts().Macros;
  auto Earlier = ArrayRef(Seen.UserMacros).take_front(MacrosBefore);
  StringSet<> Macros, Visible;
  for (StringRef Name : Earlier)
    Macros.insert(Name);
  for (const auto &Flag : Flags)
    Macros.insert(macroName(Flag.first));

  std::vector<std::string> Stamps;
  for (const Header *File : Closure) {
    auto Entry = View.getOrCreateFileSystemEntry(File->Path);
    if (!Entry || File->User || File->AnswersTest)
      return std::nullopt;
    for (const auto &Word : spelledWords(Entry->getContents(), Macros)) {
      Macros.erase(Word.getKey());
      Visible.insert(Word.getKey());
    }
    vfs::Status Status = Entry->getStatus();
    Stamps.push_back(fmt::format(
        "{} {} {}", sys::path::filename(File->Path).str(), Status.getSize(),
        Status.getLastModificationTime().time_since_epoch().count()));
  }
  if (any_of(Earlier, [&](StringRef Name) { return Visible.contains(Name); }))
    return std::nullopt;

  Prefix Result{realPath(Closure.front()->Path), {}, ""};
  copy_if(Flags, std::back_inserter(Result.Macros), [&](const auto &Flag) {
    return Visible.contains(macroName(Flag.first));
  });
  sort(Stamps);
  std::string Identity = Result.Header + settingsKey(Settings) +
                         Seen.BuiltinMacros + llvm::join(Stamps, "\n");
  for (const auto &[Text, IsUndefined] : Result.Macros)
    Identity += (IsUndefined ? "\n-U" : "\n-D") + Text;
  XXH128_hash_t Hash = xxh3_128bits(arrayRefFromStringRef(Identity));
  Result.Key = fmt::format("{:016x}{:016x}", Hash.high64, Hash.low64);
  return Result;
}

} // namespace

Scan scan(const Command &Unit, Sources &Files, FindPrefix When) {
  Scan Result;
  auto Settings = makeInvocation(Unit, Result.IgnoredFlags);
  if (!Settings) {
    Result.Errors = fmt::format("{}: error: {}\n", Unit.File,
                                toString(Settings.takeError()));
    return Result;
  }
  Result.Settings = *Settings;

  for (const auto &Folder : Result.Settings->getHeaderSearchOpts().UserEntries)
    Result.FindsRuntime |= holds(joinPath(Unit.Directory, Folder.Path),
                                 "attnquant/tensor_quantizer.h");

  auto View = Files.open(Unit.Directory);
  History Seen;
  Result.Errors =
      runAction(**Settings, View,
                std::make_unique<ScanAction>(Files, *View, Seen, Result));
  for (const InputFile *File : Result.Users.Files) {
    Result.MayHoldAttention |=
        File->MayHoldAttention ||
        !spelledWords(File->Text, Seen.AttentionMacros).empty();
    if (File->ModuleLine)
      Result.Errors = fmt::format(
          "{}:{}:1: error: C++20 modules are not supported; move the attention "
          "into files that use #include, and leave this one out with "
          "--exclude\n",
          File->Path, File->ModuleLine);
  }
  if (!Result.Errors &&
      (When == FindPrefix::Always ||
       (When == FindPrefix::IfAttention && Result.MayHoldAttention)))
    Result.Shared = findPrefix(Seen, *View, **Settings);
  return Result;
}

} // namespace attnquant::driver
