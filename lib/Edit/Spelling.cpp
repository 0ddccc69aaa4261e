#include "Edit/Spelling.h"

#include "Annotate/Annotator.h"

#include <fmt/format.h>

using llvm::StringRef;

namespace attnquant {

std::string prefixed(unsigned Set, StringRef Name) {
  return Set == 0 ? Name.str() : fmt::format("site{}_{}", Set + 1, Name.str());
}

std::string memberDeclaration(const Member &M) {
  return fmt::format("attnquant::{} {}{{*this, \"{}\"{}{}}};", M.Type, M.Name,
                     M.label(), M.Argument.empty() ? "" : ", ", M.Argument);
}

std::string attachStatement(const Member &M) {
  return fmt::format("{}.attach(*this, \"{}\");", M.Name, M.label());
}

bool isQuantizerType(const Token &T) {
  return T.Text == "TensorQuantizer" || T.Text == "LayerQuantizers";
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

/// The member whose declaration Tokens start with, if attnquant could have
/// written it.
static std::optional<Member> readMember(llvm::ArrayRef<Token> Tokens) {
  // attnquant :: Type Name { * this , "label" , Argument } ;
  constexpr size_t Type = 2, Name = 3, Label = 8, Argument = 10;
  Tokens = Tokens.take_until([](const Token &T) { return T.Text == "}"; });
  if (Tokens.size() <= Label || !isQuantizerType(Tokens[Type]) ||
      !isGeneratedName(Tokens[Name].Text))
    return std::nullopt;
  Member M{Tokens[Name].Text.str(), Tokens[Type].Text.str(),
           Tokens[Label].Text.trim('"').str()};
  for (const Token &T : Tokens.drop_front(std::min(Argument, Tokens.size())))
    M.Argument += T.Text;
  return M;
}

static AddedBlock readBlock(const SourceFile &File, const Token &Comment) {
  // A line comment's token takes in the carriage return.
  AddedBlock Block;
  Block.Comment = {Comment.Bytes.Begin,
                   Comment.Bytes.Begin +
                       static_cast<unsigned>(Comment.Text.rtrim().size())};
  unsigned Done = Comment.Bytes.End;
  for (const Token *T = &Comment + 1; T != File.tokens().end() && !isMarker(*T);
       ++T) {
    if (T->Bytes.Begin < Done || T->Kind == Token::Comment)
      continue;
    Range Access =
        T == &Comment + 1 ? matchTokens(File, *T, "public:") : Range();
    std::optional<Member> M = readMember({T, File.tokens().end()});
    Range Declared = M ? matchTokens(File, *T, memberDeclaration(*M)) : Range();
    if (!Access.empty())
      Block.Access = Access;
    else if (M && !Declared.empty())
      Block.Members.emplace_back(*M, Declared);
    else
      break;
    Done = std::max(Access.End, Declared.End);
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

std::vector<Member> findAddedMembers(const Index &All, const Class &C) {
  std::vector<Member> Members;
  for (const AddedBlock &Block : findAddedBlocks(All, C))
    llvm::append_range(Members, llvm::make_first_range(Block.Members));
  return Members;
}

} // namespace attnquant
