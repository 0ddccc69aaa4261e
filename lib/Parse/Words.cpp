#include "Parse/Words.h"

#include "clang/Basic/CharInfo.h"
#include "clang/Lex/Lexer.h"

#include <bitset>

using namespace clang;
using namespace llvm;

namespace attnquant::driver {
namespace {

void forEachToken(StringRef Text, function_ref<void(const Token &)> Visit) {
  LangOptions Language;
  Language.CPlusPlus = Language.CPlusPlus11 = Language.CPlusPlus14 = true;
  Language.LineComment = Language.RawStringLiterals = true;
  Lexer Words(SourceLocation(), Language, Text.begin(), Text.begin(),
              Text.end());
  Token Next;
  for (Words.LexFromRawLexer(Next); Next.isNot(tok::eof);
       Words.LexFromRawLexer(Next))
    Visit(Next);
}

/// Several times quicker than the lexer, but it also looks into comments.
bool mentionsAny(StringRef Text, const StringSet<> &Words) {
  std::bitset<256> Lengths;
  for (StringRef Word : Words.keys())
    Lengths.set(Word.size() % 256);
  for (const char *At = Text.begin(); At < Text.end(); ++At) {
    const char *Start = At;
    while (isAsciiIdentifierContinue(*At))
      ++At;
    size_t Length = At - Start;
    if (Lengths[Length % 256] && Words.contains({Start, Length}))
      return true;
  }
  return false;
}

/// Follows the declarations at namespace scope, one head at a time: the tokens
/// up to a ';' or a '{'.
class Outline {
public:
  DefinedNames Names;

  explicit Outline(bool IsHeader) : IsHeader(IsHeader) {}

  void add(const Token &Next) {
    if (Next.isAtStartOfLine())
      InDirective = Next.is(tok::hash);
    if (InDirective)
      return;
    if (BodyDepth > 0) {
      BodyDepth += Next.is(tok::l_brace) - Next.is(tok::r_brace);
      return;
    }
    Parentheses += Next.is(tok::l_paren) - Next.is(tok::r_paren);
    if (Parentheses > 0) {
      if (Parentheses == 1 && Next.is(tok::l_paren))
        Head.push_back(Next);
    } else if (Next.isOneOf(tok::semi, tok::l_brace, tok::r_brace)) {
      if (Next.is(tok::l_brace))
        openBody();
      Head.clear();
    } else {
      Head.push_back(Next);
    }
  }

private:
  StringRef word(size_t Index) const {
    return Index < Head.size() && Head[Index].is(tok::raw_identifier)
               ? Head[Index].getRawIdentifier()
               : "";
  }

  /// The A of "A::" or "A<T>::", where the "::" has the given index.
  StringRef qualifier(size_t Index) const {
    int Angles = 0;
    while (Index-- > 0) {
      Angles += Head[Index].is(tok::greater) - Head[Index].is(tok::less) +
                2 * Head[Index].is(tok::greatergreater);
      if (Angles == 0 && !word(Index).empty())
        return word(Index);
    }
    return "";
  }

  void openBody() {
    for (size_t I = 0; I < Head.size(); ++I)
      if (word(I) == "namespace" ||
          (word(I) == "extern" && I + 2 == Head.size())) {
        bool Anonymous = I + 1 == Head.size();
        BodyDepth = Anonymous && !IsHeader;
        return;
      }
    BodyDepth = 1;
    bool InClassName = false;
    for (size_t I = 0; I < Head.size(); ++I) {
      StringRef Word = word(I);
      if (Word == "operator" || (!Word.empty() && I + 1 < Head.size() &&
                                 Head[I + 1].is(tok::l_paren)))
        addFunction(I);
      else if (Word == "class" || Word == "struct")
        InClassName = IsHeader;
      else if (Head[I].is(tok::colon) || (Word == "static" && !IsHeader))
        return;
      else if (Word.empty() || Word == "final")
        InClassName = false;
      else if (InClassName)
        Names.Classes.insert(Word);
    }
  }

  void addFunction(size_t Index) {
    StringRef Name = word(Index);
    if (Index > 0 && Head[Index - 1].is(tok::coloncolon))
      Names.Classes.insert(qualifier(Index - 1));
    else if (!is_contained<std::initializer_list<StringRef>>(
                 {"main", "operator", "noexcept", "decltype", "requires",
                  "alignas", "__attribute__"},
                 Name) &&
             // Without a type before it, it is a macro such as TEST(a, b).
             Index > 0)
      Names.Functions.insert(Name);
  }

  bool IsHeader;
  std::vector<Token> Head;
  int BodyDepth = 0;
  int Parentheses = 0;
  bool InDirective = false;
};

} // namespace

StringSet<> spelledWords(StringRef Text, const StringSet<> &Words) {
  StringSet<> Found;
  if (!Words.empty() && mentionsAny(Text, Words))
    forEachToken(Text, [&](const Token &Next) {
      if (Next.is(tok::raw_identifier) &&
          Words.contains(Next.getRawIdentifier()))
        Found.insert(Next.getRawIdentifier());
    });
  return Found;
}

/// Whether one of Words stands between two tokens that Fit.
static bool
spellsBetween(StringRef Text, const StringSet<> &Words,
              function_ref<bool(const Token &, const Token &)> Fit) {
  bool Found = false;
  Token Before, Word;
  Before.startToken();
  Word.startToken();
  if (mentionsAny(Text, Words))
    forEachToken(Text, [&](const Token &After) {
      Found |= Word.is(tok::raw_identifier) &&
               Words.contains(Word.getRawIdentifier()) && Fit(Before, After);
      Before = std::exchange(Word, After);
    });
  return Found;
}

bool walksChildren(StringRef Text) {
  auto IsCall = [](const Token &, const Token &After) {
    return After.is(tok::l_paren);
  };
  // Not std::apply, nor an autograd function's.
  auto IsMethodCall = [](const Token &Before, const Token &After) {
    return Before.isNot(tok::coloncolon) && After.is(tok::l_paren);
  };
  return spellsBetween(
             Text, {"children", "named_children", "modules", "named_modules"},
             IsCall) ||
         spellsBetween(Text, {"apply"}, IsMethodCall);
}

bool takesAnyModule(StringRef Text) {
  return spellsBetween(Text, {"Module"}, [](const Token &, const Token &After) {
    return After.isOneOf(tok::amp, tok::star, tok::greater,
                         tok::greatergreater);
  });
}

DefinedNames definedNames(StringRef Text, bool IsHeader) {
  Outline File(IsHeader);
  forEachToken(Text, [&](const Token &Next) { File.add(Next); });
  return std::move(File.Names);
}

} // namespace attnquant::driver
