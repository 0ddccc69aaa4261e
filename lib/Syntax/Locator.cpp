#include "Syntax/Locator.h"

#include "Syntax/Resolve.h"

#include "clang/AST/ASTContext.h"
#include "clang/AST/DeclCXX.h"
#include "clang/Basic/SourceManager.h"
#include "clang/Index/USRGeneration.h"
#include "clang/Lex/Lexer.h"
#include "llvm/ADT/StringExtras.h"

using namespace clang;

namespace attnquant {

static bool isSuppression(const Token &T) {
  StringRef Text = T.Text.ltrim("/* \t");
  if (T.Kind != Token::Comment || !Text.consume_front("attnquant:"))
    return false;
  return Text.ltrim().take_while(llvm::isAlnum) == "off";
}

/// A comment marks its own line if code precedes it, else the next code.
static std::set<unsigned> findSuppressedLines(const SourceFile &File) {
  std::set<unsigned> Lines;
  if (!File.text().contains("attnquant:"))
    return Lines;
  bool Pending = false;
  for (const Token &T : File.tokens()) {
    if (isSuppression(T) && T.StartsLine) {
      Pending = true;
    } else if (isSuppression(T) || (Pending && T.Kind != Token::Comment)) {
      Lines.insert(File.line(T.Bytes.Begin));
      Pending = false;
    }
  }
  return Lines;
}

const Locator::Entry &Locator::entry(SourceLocation Loc) {
  const SourceManager &SM = context().getSourceManager();
  FileID Id = SM.getFileID(SM.getFileLoc(Loc));
  auto [At, IsNew] = Entries.try_emplace(Id);
  if (!IsNew || Id.isInvalid())
    return At->second;
  if (std::optional<std::string> Path = Unit.UserPath(Id)) {
    FileRef &File = Result.Files[*Path];
    if (!File)
      File = std::make_shared<SourceFile>(*Path, SM.getBufferData(Id).str());
    At->second = {File, findSuppressedLines(*File)};
  }
  return At->second;
}

FileRef Locator::file(SourceLocation Loc) { return entry(Loc).File; }

unsigned Locator::offset(SourceLocation Loc) const {
  const SourceManager &SM = context().getSourceManager();
  return SM.getFileOffset(SM.getFileLoc(Loc));
}

Place Locator::place(SourceLocation Loc) {
  FileRef File = file(Loc);
  return File ? File->place(offset(Loc)) : Place();
}

Range Locator::extent(SourceRange Tokens) const {
  const SourceManager &SM = context().getSourceManager();
  SourceLocation Last = SM.getFileLoc(Tokens.getEnd());
  unsigned Begin = offset(Tokens.getBegin());
  unsigned End = offset(Last) +
                 Lexer::MeasureTokenLength(Last, SM, context().getLangOpts());
  return {Begin, std::max(Begin, End)};
}

Range Locator::exactRange(SourceRange Tokens, const SourceFile &File) {
  CharSourceRange Text = Lexer::makeFileCharRange(
      CharSourceRange::getTokenRange(Tokens), context().getSourceManager(),
      context().getLangOpts());
  if (Text.isInvalid() || file(Text.getBegin()).get() != &File)
    return {};
  Range Bytes{offset(Text.getBegin()), offset(Text.getEnd())};
  auto IsDirective = [](const Token &T) {
    return T.StartsLine && T.Text == "#";
  };
  if (File.text(Bytes).contains('#') &&
      llvm::any_of(File.tokens(Bytes), IsDirective))
    return {};
  return Bytes;
}

std::optional<unsigned> Locator::exactOffset(SourceLocation Loc,
                                             const SourceFile &File) {
  if (Loc.isInvalid() || Loc.isMacroID() || file(Loc).get() != &File)
    return std::nullopt;
  return offset(Loc);
}

bool Locator::isInMacroBody(SourceLocation Loc) const {
  const SourceManager &SM = context().getSourceManager();
  while (SM.isMacroArgExpansion(Loc))
    Loc = SM.getImmediateSpellingLoc(Loc);
  return Loc.isMacroID();
}

bool Locator::isStringized(SourceLocation Loc) const {
  return Loc.isMacroID() &&
         Unit.Stringized.contains(context().getSourceManager().getFileLoc(Loc));
}

void Locator::noteSuppression(SourceRange Head, SourceRange Whole) {
  if (Head.isInvalid())
    return;
  const Entry &E = entry(Head.getBegin());
  if (E.SuppressedLines.empty())
    return;
  auto Marked =
      E.SuppressedLines.lower_bound(E.File->line(offset(Head.getBegin())));
  if (Marked != E.SuppressedLines.end() &&
      *Marked <= E.File->line(offset(Head.getEnd())))
    if (FileRef File = file(Whole.getBegin()))
      Result.suppress(File->path(), extent(Whole));
}

std::shared_ptr<const Declaration> Locator::declaration(const FunctionDecl &D) {
  const FunctionDecl *Pattern =
      D.getTemplateInstantiationPattern(/*ForDefinition=*/false);
  const FunctionDecl *First = (Pattern ? Pattern : &D)->getCanonicalDecl();
  auto [At, IsNew] = Declarations.try_emplace(First);
  if (!IsNew)
    return At->second;
  FileRef File = file(First->getLocation());
  SmallString<128> Usr;
  if (!File || index::generateUSRForDecl(First, Usr))
    return nullptr;
  const auto *Method = dyn_cast<CXXMethodDecl>(First);
  std::string Class = Method ? Method->getParent()->getNameAsString() : "";
  std::string Name =
      isa<CXXConstructorDecl>(First) ? Class : First->getNameAsString();
  bool IsModuleMethod = Method && Method->isInstance() &&
                        derivesFrom(*Method->getParent(), "torch::nn::Module");
  return At->second = std::make_shared<Declaration>(Declaration{
             {Usr.str().str(), File->path()}, Name, Class, IsModuleMethod});
}

std::optional<ClassId> Locator::classId(const CXXRecordDecl &D) {
  const CXXRecordDecl *Definition = writtenDefinition(&D);
  FileRef File = Definition ? file(Definition->getLocation()) : nullptr;
  if (!File)
    return std::nullopt;
  return ClassId{File->path(), offset(Definition->getLocation())};
}

} // namespace attnquant
