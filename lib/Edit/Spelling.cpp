#include "Edit/Spelling.h"

#include "llvm/ADT/StringExtras.h"

#include <fmt/format.h>

using llvm::ArrayRef;
using llvm::StringRef;

namespace attnquant {

std::string prefixed(unsigned Set, StringRef Name) {
  return Set == 0 ? Name.str() : fmt::format("site{}_{}", Set + 1, Name.str());
}

std::pair<unsigned, StringRef> splitPrefix(StringRef Name) {
  unsigned Site = 0;
  if (StringRef Rest = Name; Rest.consume_front("site") &&
                             !Rest.consumeInteger(10, Site) && Site > 1 &&
                             Rest.consume_front("_"))
    return {Site - 1, Rest};
  return {0, Name};
}

std::string memberDeclaration(const Member &M) {
  std::string Rest = M.Argument.empty() ? "" : ", " + M.Argument;
  if (!M.Function.empty())
    return fmt::format("{}({}, {}, \"{}\"{});", StaticMacro.str(), M.Type,
                       M.Name, M.Function, Rest);
  return fmt::format("attnquant::{} {}{{*this, \"{}\"{}}};", M.Type, M.Name,
                     M.label(), Rest);
}

std::string attachStatement(const Member &M) {
  return fmt::format("{}.attach(*this, \"{}\");", M.Name, M.label());
}

bool isQuantizerType(const Token &T) { return isQuantizerType(T.Text); }

bool isStatic(const SourceFile &File, const Token &T) {
  return (T.Kind == Token::Comment ? File.after(T)
                                   : File.before(File.before(T)))
             .Text == StaticMacro;
}

const Token *declaredName(const SourceFile &File, const Token &Type) {
  if (!isQuantizerType(Type))
    return nullptr;
  const Token &Next = File.after(Type), &Second = File.after(Next);
  if (isStatic(File, Type))
    return &Second;
  return Next.Kind == Token::Identifier &&
                 llvm::is_contained({"{", "=", ";"}, Second.Text)
             ? &Next
             : nullptr;
}

Range matchTokens(const SourceFile &File, const Token &First, StringRef Text) {
  bool IsInString = false;
  for (const Token &T : ArrayRef(&First, File.tokens().end())) {
    bool IsString = T.Kind == Token::String;
    if (&T != &First && (T.Kind == Token::Comment || (IsString && IsInString)))
      continue;
    IsInString = IsString;
    if (!Text.consume_front(IsString ? "\"\"" : T.Text))
      break;
    Text = Text.ltrim();
    if (Text.empty())
      return {First.Bytes.Begin, T.Bytes.End};
  }
  return {};
}

std::optional<DeclaredMember> readMember(const SourceFile &File,
                                         const Token &Type) {
  const Token *Name = declaredName(File, Type);
  const Token *First = &File.before(File.before(Type));
  bool IsStatic = isStatic(File, Type);
  if (!Name || (!IsStatic && First->Text != "attnquant"))
    return std::nullopt;
  Member M{Name->Text.str(), Type.Text.str()};
  std::string &Text = IsStatic ? M.Function : M.Label;
  const Token *T = &File.after(*Name);
  Range Opening = matchTokens(File, *T, IsStatic ? "," : "{*this,");
  if (Opening.empty())
    return std::nullopt;
  while (T->Bytes.End <= Opening.End && !T->Text.empty())
    T = &File.after(*T);
  for (; T->Kind == Token::String; T = &File.after(*T))
    Text += T->Text.trim('"');
  if (T->Text == ",")
    for (T = &File.after(*T); T->Kind == Token::Identifier || T->Text == "::";
         T = &File.after(*T))
      M.Argument += T->Text;
  Range Closing = Text.empty() || T->Text.empty()
                      ? Range()
                      : matchTokens(File, *T, IsStatic ? ");" : "};");
  if (Closing.empty())
    return std::nullopt;
  while (
      llvm::is_contained({"::", "const", "mutable"}, File.before(*First).Text))
    First = &File.before(*First);
  return DeclaredMember{M, {First->Bytes.Begin, Closing.End}};
}

namespace {
struct Word {
  StringRef Text;
  const Token *In;
};
} // namespace

/// The words of a comment, and of those beside it that a marker may reach.
static std::vector<Word> wordsAround(const SourceFile &File, const Token &T) {
  constexpr int MaxLines = 6;
  const Token *First = &T, *Last = &T;
  while (&T - First < MaxLines && First != File.tokens().begin() &&
         First[-1].Kind == Token::Comment)
    --First;
  while (Last - &T < MaxLines && Last != &File.tokens().back() &&
         Last[1].Kind == Token::Comment)
    ++Last;
  std::vector<Word> Words;
  for (const Token &Comment : ArrayRef(First, Last + 1)) {
    llvm::SmallVector<StringRef> Parts;
    llvm::SplitString(Comment.Text, Parts, "/* \t\r\n");
    for (StringRef Part : Parts)
      Words.push_back({Part, &Comment});
  }
  return Words;
}

/// The words that spell Sentence at the start of Words; none if they do not.
static ArrayRef<Word> matchWords(ArrayRef<Word> Words, StringRef Sentence) {
  size_t Count = 0;
  for (StringRef Wanted : llvm::split(Sentence, ' ')) {
    if (Count == Words.size() || Words[Count].Text != Wanted)
      return {};
    ++Count;
  }
  return Words.take_front(Count);
}

std::optional<MarkerComment> readMarker(const SourceFile &File,
                                        const Token &T) {
  if (T.Kind != Token::Comment || !T.Text.contains("attnquant."))
    return std::nullopt;
  std::vector<Word> Words = wordsAround(File, T);
  ArrayRef<Word> Rest = Words, Own;
  for (; Own.empty() || Own.back().In != &T; Rest = Rest.drop_front()) {
    if (Rest.empty())
      return std::nullopt;
    Own = matchWords(Rest, Marker);
  }
  ArrayRef<Word> More = matchWords({Own.end(), Rest.end()}, KeepInclude);
  Own = {Own.begin(), Own.size() + More.size()};

  MarkerComment Found{.Pieces = {}, .KeepsInclude = !More.empty()};
  auto Offset = [&](const char *At) {
    return static_cast<unsigned>(At - File.text().begin());
  };
  while (!Own.empty()) {
    const Token *Comment = Own.front().In;
    auto IsHere = [&](const Word &W) { return W.In == Comment; };
    ArrayRef<Word> Here = Own.take_while(IsHere);
    Own = Own.drop_front(Here.size());
    bool IsWhole = std::cmp_equal(llvm::count_if(Words, IsHere), Here.size());
    Found.StandsAlone &= IsWhole;
    // A line comment's token takes in the carriage return.
    Found.Pieces.push_back(IsWhole ? Range{Comment->Bytes.Begin,
                                           Offset(Comment->Text.rtrim().end())}
                                   : Range{Offset(Here.front().Text.begin()),
                                           Offset(Here.back().Text.end())});
  }
  return Found;
}

} // namespace attnquant
