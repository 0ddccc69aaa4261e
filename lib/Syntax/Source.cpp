#include "Syntax/Source.h"

#include "clang/Basic/LangOptions.h"
#include "clang/Lex/Lexer.h"
#include "llvm/ADT/STLExtras.h"

namespace attnquant {

static Token::Kinds classify(const clang::Token &Raw) {
  if (Raw.is(clang::tok::raw_identifier))
    return Token::Identifier;
  if (Raw.is(clang::tok::comment))
    return Token::Comment;
  return Raw.is(clang::tok::string_literal) ? Token::String : Token::Other;
}

bool endsStatement(const Token &T) {
  return llvm::is_contained({";", "{", "}"}, T.Text);
}

std::vector<Token> tokenize(llvm::StringRef Text) {
  clang::LangOptions Language;
  std::vector<std::string> Includes;
  clang::LangOptions::setLangDefaults(Language, clang::Language::CXX,
                                      llvm::Triple(), Includes,
                                      clang::LangStandard::lang_cxx20);
  clang::Lexer Lexer({}, Language, Text.begin(), Text.begin(), Text.end());
  Lexer.SetCommentRetentionState(true);

  std::vector<Token> Tokens;
  clang::Token Raw;
  for (Lexer.LexFromRawLexer(Raw); Raw.isNot(clang::tok::eof);
       Lexer.LexFromRawLexer(Raw)) {
    unsigned End = Lexer.getBufferLocation() - Text.begin();
    unsigned Begin = End - Raw.getLength();
    Tokens.push_back({classify(Raw),
                      {Begin, End},
                      Text.slice(Begin, End),
                      Raw.isAtStartOfLine()});
  }
  return Tokens;
}

SourceFile::SourceFile(std::string Path, std::string Text)
    : Path(std::move(Path)), Text(std::move(Text)) {
  constexpr llvm::StringLiteral ByteOrderMark = "\xEF\xBB\xBF";
  LineStarts.push_back(text().starts_with(ByteOrderMark) ? ByteOrderMark.size()
                                                         : 0);
  for (size_t At = text().find_first_of("\r\n"); At != llvm::StringRef::npos;
       At = text().find_first_of("\r\n", At + 1))
    if (!text().substr(At).starts_with("\r\n"))
      LineStarts.push_back(At + 1);
}

unsigned SourceFile::line(unsigned Offset) const {
  return std::max<unsigned>(1, llvm::upper_bound(LineStarts, Offset) -
                                   LineStarts.begin());
}

Place SourceFile::place(unsigned Offset) const {
  unsigned Start = lineStart(Offset);
  return {Path, line(Offset), std::max(Offset, Start) - Start + 1};
}

unsigned SourceFile::lineStart(unsigned Offset) const {
  return LineStarts[line(Offset) - 1];
}

unsigned SourceFile::nextLineStart(unsigned Offset) const {
  unsigned Next = line(Offset);
  return Next < LineStarts.size() ? LineStarts[Next] : Text.size();
}

llvm::StringRef SourceFile::indentation(unsigned Offset) const {
  return text().drop_front(lineStart(Offset)).take_while([](char C) {
    return C == ' ' || C == '\t';
  });
}

llvm::StringRef SourceFile::newline(unsigned Offset) const {
  unsigned End = line(Offset) > 1 ? lineStart(Offset) : nextLineStart(Offset);
  for (llvm::StringRef Ending : {"\r\n", "\r"})
    if (text().take_front(End).ends_with(Ending))
      return Ending;
  return "\n";
}

llvm::ArrayRef<Token> SourceFile::tokens() const {
  if (Tokens.empty())
    Tokens = tokenize(Text);
  return Tokens;
}

llvm::ArrayRef<Token> SourceFile::tokens(Range R) const {
  auto FirstFrom = [&](unsigned Offset) {
    return llvm::partition_point(
        tokens(), [&](const Token &T) { return T.Bytes.Begin < Offset; });
  };
  return {FirstFrom(R.Begin), FirstFrom(R.End)};
}

static const Token Beyond{Token::Other, {}, "", false};

const Token &SourceFile::before(const Token &T) const {
  for (const Token *At = &T; At != &Beyond && At != tokens().begin();)
    if ((--At)->Kind != Token::Comment)
      return *At;
  return Beyond;
}

const Token &SourceFile::after(const Token &T) const {
  if (&T == &Beyond)
    return Beyond;
  for (const Token *At = &T + 1; At != tokens().end(); ++At)
    if (At->Kind != Token::Comment)
      return *At;
  return Beyond;
}

} // namespace attnquant
