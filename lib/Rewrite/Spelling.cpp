#include "Rewrite/Spelling.h"

#include "llvm/Support/Regex.h"

#include <fmt/format.h>

using llvm::StringRef;

namespace attnquant {

std::string quantizerName(unsigned Set, StringRef Role) {
  return fmt::format("{}{}_bmm_quantizer",
                     Set == 0 ? "" : fmt::format("site{}_", Set + 1),
                     Role.str());
}

static bool isGeneratedName(StringRef Name) {
  return llvm::Regex("^(site[0-9]+_)?[qkv]_bmm_quantizer$").match(Name);
}

std::string memberDeclaration(StringRef Name) {
  return fmt::format("attnquant::TensorQuantizer {0}{{*this, \"{0}\"}};",
                     Name.str());
}

std::string attachStatement(StringRef Name) {
  return fmt::format("{0}.attach(*this, \"{0}\");", Name.str());
}

Range matchTokens(const SourceFile &File, const Token &First, StringRef Text) {
  for (const Token *T = &First; T != File.tokens().end(); ++T) {
    if (!Text.consume_front(T->Text))
      break;
    Text = Text.ltrim();
    if (Text.empty())
      return {First.Bytes.Begin, T->Bytes.End};
  }
  return {};
}

static bool isMarker(const Token &T) {
  return T.Kind == Token::Comment && T.Text.ltrim("/* ").starts_with(Marker);
}

static AddedBlock readBlock(const SourceFile &File, const Token &Comment) {
  // A line comment's token takes in the carriage return.
  AddedBlock Block;
  Block.Comment = {Comment.Bytes.Begin,
                   Comment.Bytes.Begin +
                       static_cast<unsigned>(Comment.Text.rtrim().size())};
  unsigned Done = Comment.Bytes.End;
  constexpr long NameToken = 3;
  for (const Token *T = &Comment + 1;
       File.tokens().end() - T > NameToken && !isMarker(*T); ++T) {
    if (T->Bytes.Begin < Done || T->Kind == Token::Comment)
      continue;
    StringRef Name = T[NameToken].Text;
    Range Access =
        T == &Comment + 1 ? matchTokens(File, *T, "public:") : Range();
    Range Member = matchTokens(File, *T, memberDeclaration(Name));
    if (!Access.empty())
      Block.Access = Access;
    else if (!Member.empty() && isGeneratedName(Name))
      Block.Members.emplace_back(Name, Member);
    else
      break;
    Done = std::max(Access.End, Member.End);
  }
  return Block;
}

std::vector<AddedBlock> findAddedBlocks(const Index &All, const Class &C) {
  std::vector<AddedBlock> Blocks;
  if (C.Quantizers.empty())
    return Blocks;
  All.forEachToken(C, [&](const SourceFile &File, const Token &T) {
    if (isMarker(T))
      if (AddedBlock Block = readBlock(File, T); !Block.Members.empty())
        Blocks.push_back(std::move(Block));
  });
  return Blocks;
}

} // namespace attnquant
