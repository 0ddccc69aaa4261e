#include "Parse/Sources.h"

#include "Base/Paths.h"
#include "Parse/BuiltinHeaders.h"
#include "Parse/Disk.h"

#include "clang/Basic/TokenKinds.h"
#include "llvm/Support/Path.h"

using namespace llvm;
namespace scan = clang::dependency_directives_scan;

namespace attnquant::driver {
namespace {

IncludeLine includeLine(StringRef Text, ArrayRef<scan::Token> Tokens,
                        bool Next) {
  ArrayRef<scan::Token> Operand = Tokens.drop_front(2);
  IncludeLine Line{Tokens.front().Offset,
                   Operand.front().Offset,
                   Operand.back().getEnd(),
                   "",
                   false,
                   Next};
  StringRef Spelling = Text.slice(Line.Begin, Line.End);
  Line.Angled = Spelling.starts_with("<");
  if (Line.Angled || Spelling.starts_with("\""))
    Line.Name = Spelling.drop_front().substr(0, Spelling.size() - 2).str();
  return Line;
}

/// In a condition, a string can only be a file's name, also where a macro
/// passes it on to __has_include.
void readProbes(InputFile &File, ArrayRef<scan::Token> Tokens,
                bool IsCondition) {
  auto Spelling = [&](size_t I) {
    return File.Text.substr(Tokens[I].Offset, Tokens[I].Length);
  };
  for (size_t I = 2; I < Tokens.size(); ++I) {
    bool IsOperand = Spelling(I - 2) == "__has_include" &&
                     Tokens[I - 1].is(clang::tok::l_paren);
    if (Tokens[I].is(clang::tok::string_literal) && Spelling(I).size() > 2 &&
        (IsOperand || IsCondition))
      File.Probes.push_back({Tokens[I].Offset, Tokens[I].getEnd(),
                             Spelling(I).drop_front().drop_back().str()});
    if (!IsOperand || !IsCondition || !Tokens[I].is(clang::tok::raw_identifier))
      continue;
    size_t First = I;
    for (int Depth = 1; Depth > 0 && ++I < Tokens.size();)
      Depth +=
          Tokens[I].is(clang::tok::l_paren) - Tokens[I].is(clang::tok::r_paren);
    File.Probes.push_back({Tokens[First].Offset, Tokens[I - 1].getEnd(), ""});
  }
}

void readDirectives(InputFile &File) {
  SmallVector<scan::Token> Tokens;
  SmallVector<scan::Directive> Directives;
  if (clang::scanSourceForDependencyDirectives(File.Text, Tokens, Directives))
    return;
  int Depth = 0;
  for (const scan::Directive &Line : Directives) {
    if (is_contained({scan::pp_if, scan::pp_elif, scan::pp_define}, Line.Kind))
      readProbes(File, Line.Tokens, Line.Kind != scan::pp_define);
    switch (Line.Kind) {
    case scan::pp_if:
    case scan::pp_ifdef:
    case scan::pp_ifndef:
      ++Depth;
      break;
    case scan::pp_endif:
      --Depth;
      break;
    case scan::pp_include:
    case scan::pp_include_next:
    case scan::pp_import:
      if (auto Words = Line.Tokens.take_until(
              [](const scan::Token &Word) { return Word.is(clang::tok::eod); });
          Words.size() > 2)
        File.Includes.push_back(
            includeLine(File.Text, Words, Line.Kind == scan::pp_include_next));
      break;
    case scan::cxx_module_decl:
    case scan::cxx_import_decl:
    case scan::cxx_export_module_decl:
    case scan::cxx_export_import_decl:
      if (Depth == 0 && !File.ModuleLine)
        File.ModuleLine =
            1 + File.Text.take_front(Line.Tokens.front().Offset).count('\n');
      break;
    default:
      break;
    }
  }
}

} // namespace

IntrusiveRefCntPtr<Snapshot> Sources::open(StringRef WorkingFolder) {
  auto Layers = makeIntrusiveRefCnt<vfs::OverlayFileSystem>(disk());
  Layers->pushOverlay(builtinHeaders());
  auto View = makeIntrusiveRefCnt<Snapshot>(Cache, Layers);
  // makeInvocation reports a folder that is gone.
  (void)View->setCurrentWorkingDirectory(WorkingFolder);
  return View;
}

const InputFile *Sources::read(Snapshot &View, StringRef Path) {
  auto Entry = View.getOrCreateFileSystemEntry(Path);
  SmallString<256> Real;
  if (!Entry || Entry->isDirectory() || View.getRealPath(Path, Real))
    return nullptr;
  std::lock_guard Guard(Lock);
  auto [It, IsNew] = Files.try_emplace(Real.str().str());
  InputFile &File = It->second;
  if (IsNew) {
    File.Path = It->first;
    File.Text = Entry->getContents();
    File.MayHoldAttention = mayHoldSites(File.Text);
    readDirectives(File);
  }
  return &File;
}

bool Sources::exists(const std::string &Path) {
  std::lock_guard Guard(Lock);
  auto [It, IsNew] = Known.try_emplace(Path);
  if (IsNew)
    It->second = sys::fs::exists(Path);
  return It->second;
}

bool Sources::isLibTorch(StringRef Path) {
  for (StringRef Folder = sys::path::parent_path(Path); !Folder.empty();) {
    StringRef Name = sys::path::filename(Folder);
    Folder = sys::path::parent_path(Folder);
    // A project may have a folder called torch too, but not beside ATen's.
    if ((Name == "torch" || Name == "ATen" || Name == "c10" ||
         Name == "caffe2") &&
        exists(joinPath(Folder, "ATen/ATen.h")))
      return true;
  }
  return false;
}

bool Sources::isRuntime(StringRef Path) {
  StringRef Folder = sys::path::parent_path(Path);
  return sys::path::filename(Folder) == "attnquant" &&
         (isBelow(Path, BuiltinFolder) ||
          exists(joinPath(Folder, "tensor_quantizer.h")));
}

std::vector<std::string> expandForcedIncludes(ArrayRef<std::string> Names,
                                              StringRef Directory) {
  std::vector<std::string> Result;
  for (const std::string &Name : Names) {
    std::unique_ptr<MemoryBuffer> Listing;
    if (sys::path::filename(Name) == "cmake_pch.hxx")
      if (auto Buffer = MemoryBuffer::getFile(joinPath(Directory, Name)))
        Listing = std::move(*Buffer);
    if (!Listing) {
      Result.push_back(Name);
      continue;
    }
    InputFile File{Name, Listing->getBuffer()};
    readDirectives(File);
    for (const IncludeLine &Line : File.Includes)
      Result.push_back(Line.Name);
  }
  return Result;
}

} // namespace attnquant::driver
