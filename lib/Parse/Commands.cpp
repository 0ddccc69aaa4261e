#include "Parse/Commands.h"

#include "Base/Paths.h"
#include "Parse/MirrorLayout.h"
#include "Parse/Toolchain.h"

#include "clang/Driver/Options.h"
#include "clang/Driver/Types.h"
#include "clang/Tooling/JSONCompilationDatabase.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace clang::tooling;
namespace options = clang::driver::options;
namespace types = clang::driver::types;

namespace attnquant::driver {
namespace {

constexpr StringLiteral DatabaseName = "compile_commands.json";
/// Written by tool/cmake/attnquant-rewrite.cmake.
constexpr StringLiteral TargetMarker = ".attnquant-target";
constexpr StringLiteral HowToMakeOne =
    "write one with 'cmake -B build -DCMAKE_EXPORT_COMPILE_COMMANDS=ON' and "
    "name its folder with -p, or give the compiler flags after '--'";

types::ID typeOf(StringRef Path) {
  return types::lookupTypeForExtension(sys::path::extension(Path).substr(1));
}

std::optional<std::string> databaseIn(StringRef Folder) {
  if (holds(Folder, DatabaseName))
    return joinPath(Folder, DatabaseName);
  auto Children = [](StringRef Parent) {
    std::vector<std::string> Paths;
    std::error_code Problem;
    for (sys::fs::directory_iterator It(Parent, Problem), End;
         It != End && !Problem; It.increment(Problem))
      Paths.push_back(It->path());
    sort(Paths);
    return Paths;
  };
  for (const std::string &Child : Children(Folder)) {
    StringRef Name = sys::path::filename(Child);
    if (!Name.contains_insensitive("build") && Name != "out")
      continue;
    // Presets make build/release, and Visual Studio out/build/x64-Debug.
    std::vector<std::string> Candidates = {Child};
    append_range(Candidates, Children(Child));
    append_range(Candidates, Children(joinPath(Child, "build")));
    for (const std::string &Candidate : Candidates)
      if (holds(Candidate, DatabaseName))
        return joinPath(Candidate, DatabaseName);
  }
  return std::nullopt;
}

std::optional<std::string> findDatabase(ArrayRef<std::string> Near) {
  std::optional<std::string> Found;
  for (const std::string &Start : Near) {
    // A build folder above the top of the repository is another project's.
    findUpward(Start, [&](StringRef Folder) {
      return (Found = databaseIn(Folder)) || holds(Folder, ".git");
    });
    if (Found)
      break;
  }
  return Found;
}

void expandResponseFiles(Command &Unit) {
  SmallVector<const char *, 64> Arguments;
  for (const std::string &Argument : Unit.Arguments)
    // CMake writes these while building, and they matter only to imports.
    if (!Argument.starts_with("@") || !Argument.ends_with(".modmap"))
      Arguments.push_back(Argument.c_str());
  BumpPtrAllocator Memory;
  if (Error Problem = cl::ExpansionContext(Memory, cl::TokenizeGNUCommandLine)
                          .setCurrentDir(Unit.Directory)
                          .expandResponseFiles(Arguments))
    Unit.Problem = toString(std::move(Problem));
  for (StringRef Argument : Arguments)
    if (Argument.starts_with("@") && Unit.Problem.empty())
      Unit.Problem =
          "cannot read the response file " + Argument.substr(1).str();
  Unit.Arguments = std::vector<std::string>(Arguments.begin(), Arguments.end());
}

Language languageOf(const Command &Unit) {
  types::ID Type = typeOf(Unit.File);
  opt::InputArgList Flags = Unit.flags();
  if (const opt::Arg *Given = Flags.getLastArg(options::OPT_x))
    Type = types::lookupTypeForTypeSpecifier(Given->getValue());
  if (types::isCuda(Type) || types::isHIP(Type) ||
      sys::path::extension(Unit.File) == ".cuh" ||
      sys::path::stem(Unit.Arguments.front()) == "nvcc")
    return Language::Cuda;
  return types::isCXX(Type) || Type == types::TY_CHeader ? Language::Cxx
                                                         : Language::Other;
}

/// CMake puts a target's objects below CMakeFiles/<target>.dir, or in a folder
/// that is named by a hash, where attnquant_rewrite leaves the target's name.
std::string targetOf(const Command &Unit) {
  StringRef Object = Unit.flags().getLastArgValue(options::OPT_o);
  if (Object.contains(".dir/"))
    return Object.split("CMakeFiles/").second.split(".dir/").first.str();
  std::string Target;
  findUpward(sys::path::parent_path(Object), [&](StringRef Folder) {
    auto Marker = MemoryBuffer::getFile(
        joinPath(joinPath(Unit.Directory, Folder), TargetMarker));
    if (Marker)
      Target = (*Marker)->getBuffer();
    return bool(Marker);
  });
  return Target;
}

void mapToOriginal(Command &Unit, const MirrorLayout &Layout) {
  Unit.Mirror = Layout.Folder;
  Unit.File = realPath(Layout.originalOf(Unit.File));
  std::vector<std::string> Mapped = Unit.Arguments;
  opt::InputArgList Flags = Unit.flags();
  for (const opt::Arg *Flag :
       Flags.filtered(options::OPT_INPUT, options::OPT__DASH_DASH,
                      options::OPT_IncludePath_Group))
    for (StringRef Path : Flag->getValues()) {
      std::string Real = realPath(joinPath(Unit.Directory, Path));
      if (!isBelow(Real, Layout.Folder))
        continue;
      // A value is the end of the flag's own word, or of a later one.
      auto Words = drop_begin(Mapped, 1 + Flag->getIndex());
      auto Word =
          find_if(Words, [&](StringRef Each) { return Each.ends_with(Path); });
      if (Word != Words.end())
        Word->replace(Word->size() - Path.size(), Path.size(),
                      Layout.originalOf(Real));
    }
  Unit.Arguments = std::move(Mapped);
}

/// The C++ commands, as models for the files that are not listed.
class Models : public CompilationDatabase {
public:
  explicit Models(ArrayRef<Command> Listed) {
    for (const Command &Unit : Listed)
      if (Unit.Kind == Language::Cxx && Unit.Problem.empty())
        ByFile.try_emplace(Unit.File, &Unit);
  }

  std::vector<CompileCommand>
  getCompileCommands(StringRef File) const override {
    const Command *Unit = ByFile.lookup(File);
    if (!Unit)
      return {};
    return {CompileCommand(Unit->Directory, File, Unit->Arguments, "")};
  }

  std::vector<std::string> getAllFiles() const override {
    std::vector<std::string> Files;
    for (StringRef File : ByFile.keys())
      Files.push_back(File.str());
    return Files;
  }

private:
  StringMap<const Command *> ByFile;
};

} // namespace

opt::InputArgList Command::flags() const {
  SmallVector<const char *, 64> Words;
  for (const std::string &Word : drop_begin(Arguments))
    Words.push_back(Word.c_str());
  unsigned MissingAt, MissingCount;
  return clang::driver::getDriverOptTable().ParseArgs(
      Words, MissingAt, MissingCount, opt::Visibility(options::ClangOption));
}

bool isHeader(StringRef Path) {
  types::ID Type = typeOf(Path);
  return Type == types::TY_INVALID || types::onlyPrecompileType(Type);
}

Commands::Commands() = default;
Commands::Commands(Commands &&) noexcept = default;
Commands::~Commands() = default;

Expected<Commands>
Commands::load(StringRef Database,
               const std::optional<std::vector<std::string>> &Flags,
               ArrayRef<std::string> Near) {
  Commands Result;
  Result.Flags = Flags.value_or(std::vector<std::string>());
  if (!Database.empty()) {
    Result.Path = realPath(Database);
    if (!sys::fs::is_regular_file(Result.Path))
      Result.Path = joinPath(Result.Path, DatabaseName);
    if (!sys::fs::exists(Result.Path))
      return failure(
          ("no " + DatabaseName + " in " + Database + "; " + HowToMakeOne)
              .str());
  } else if (Flags) {
    return Result;
  } else if (auto Found = findDatabase(Near)) {
    Result.Path = *Found;
  } else {
    return failure(("found no " + DatabaseName + "; " + HowToMakeOne).str());
  }
  if (Error Problem = Result.read())
    return Problem;
  return Result;
}

Error Commands::read() {
  auto Buffer = MemoryBuffer::getFile(Path);
  if (!Buffer)
    return cannot("read", Path, Buffer.getError());
  // Clang reads it as YAML, and takes a truncated file for a shorter one.
  StringRef Text = (*Buffer)->getBuffer();
  std::string Problem = "the list of commands is not closed";
  std::unique_ptr<CompilationDatabase> Database;
  if (Text.rtrim().ends_with("]"))
    Database = JSONCompilationDatabase::loadFromBuffer(
        Text, Problem, JSONCommandLineSyntax::Gnu);
  if (!Database)
    return failure(Path + " is not a compilation database: " + Problem);

  for (CompileCommand &Entry : Database->getAllCompileCommands()) {
    if (Entry.CommandLine.empty())
      return failure(Path + " has an empty command for " + Entry.Filename);
    std::string Directory =
        joinPath(sys::path::parent_path(Path), Entry.Directory);
    Command Unit{realPath(joinPath(Directory, Entry.Filename)), Directory,
                 std::move(Entry.CommandLine)};
    Unit.Arguments.insert(find(Unit.Arguments, "--"), Flags.begin(),
                          Flags.end());
    expandResponseFiles(Unit);
    Unit.Kind = languageOf(Unit);
    Unit.Target = targetOf(Unit);
    if (auto Layout = MirrorLayout::around(Unit.File))
      mapToOriginal(Unit, *Layout);
    Listed.push_back(std::move(Unit));
  }
  Similar = inferMissingCompileCommands(std::make_unique<Models>(Listed));
  return Error::success();
}

Command Commands::unlisted(const std::string &File) const {
  Command Unit{File, realPath("."), defaultCommand()};
  // A fragment such as x.inl means something only where it is included.
  bool IsKnown = typeOf(File) != types::TY_INVALID;
  bool IsWholeHeader = IsKnown && isHeader(File);
  if (!Similar) {
    append_range(Unit.Arguments, Flags);
    if (IsWholeHeader)
      Unit.Arguments.insert(Unit.Arguments.end(), {"-x", "c++-header"});
    Unit.Arguments.push_back(File);
    expandResponseFiles(Unit);
  } else if (!IsKnown) {
    Unit.Guessed = true;
  } else if (auto Guesses = Similar->getCompileCommands(File);
             !Guesses.empty()) {
    Unit.Directory = Guesses.front().Directory;
    Unit.Arguments = Guesses.front().CommandLine;
    if (IsWholeHeader)
      Unit.Arguments.insert(find(Unit.Arguments, "--"), {"-x", "c++-header"});
    Unit.Guessed = true;
  } else {
    Unit.Problem = Path + " lists no C++ source to take the flags from";
    Unit.Guessed = true;
  }
  Unit.Kind = languageOf(Unit);
  return Unit;
}

} // namespace attnquant::driver
