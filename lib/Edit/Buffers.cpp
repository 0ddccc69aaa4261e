#include "Edit/Buffers.h"

#include "Edit/Additions.h"
#include "Edit/Include.h"
#include "Edit/Removal.h"

namespace attnquant {

constexpr llvm::StringLiteral Opening = "attnquant::packable(";

void addPackable(const SourceFile &File, Range Buffer, Edits &Out) {
  Out.surround(File, Buffer, /*IsInner=*/true, Opening.str(), ")");
  if (File.text().take_front(Buffer.Begin).contains(PackableHeader))
    return;
  unsigned Offset = Includes(File).seenFrom(Buffer.Begin).InsertAt;
  Out.insertLast(File, Offset,
                 ("#include " + PackableHeader + File.newline(Offset)).str());
}

void removePackables(const SourceFile &File, Edits &Out) {
  Range Include;
  bool IsNeeded = false;
  for (const Token &T : File.tokens())
    if (Range Line = matchTokens(File, T, ("#include " + PackableHeader).str());
        !Line.empty())
      Include = Line;
    else if (!matchTokens(File, T, Opening).empty())
      IsNeeded |=
          !removeCall(File, T, File.after(File.after(File.after(T))), Out);
    else
      IsNeeded |= !matchTokens(File, T, "attnquant::unpack").empty();
  if (!Include.empty() && !IsNeeded)
    Out.removeItem(File, Include);
}

void upgradeMember(const Index &All, const Class &Here, llvm::StringRef Name,
                   Edits &Out) {
  auto LastWord = [](llvm::StringRef Argument) {
    return Argument.rsplit("::").second;
  };
  for (const Class *C : All.withBases(Here))
    for (const DeclaredMember &M : findAdditions(All, *C).Members)
      for (const Token &T : C->File->tokens(M.Bytes))
        if (M.Is.Name == Name && T.Text == LastWord(CacheArgument)) {
          Out.remove(*C->File, T.Bytes);
          Out.insert(*C->File, T.Bytes.Begin, LastWord(PackedArgument).str());
        }
}

} // namespace attnquant
