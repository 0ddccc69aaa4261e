#include "Edit/Members.h"

#include "Base/Known.h"
#include "Edit/Include.h"
#include "Edit/Spelling.h"

#include <fmt/format.h>

using llvm::ArrayRef;
using llvm::StringRef;

namespace attnquant {

/// The indentation of the class's members.
static std::string memberIndentation(const Class &C) {
  if (C.LastMember && startsLine(*C.File, *C.LastMember))
    return C.File->indentation(*C.LastMember).str();
  return C.File->indentation(C.Bytes.Begin).str() + "  ";
}

static std::string accessIndentation(const Class &C) {
  for (const Token &T : C.File->tokens(C.Bytes))
    if (T.StartsLine &&
        llvm::is_contained({"public", "protected", "private"}, T.Text))
      return C.File->indentation(T.Bytes.Begin).str();
  return C.File->indentation(C.Bytes.Begin).str();
}

static void declare(const Index &All, const Class &C, ArrayRef<Member> Members,
                    Edits &Out) {
  const SourceFile &File = *C.File;
  IncludeSurvey Includes = surveyIncludes(File, known(C.ClosingBrace));
  if (!Includes.IsProvided)
    Out.insert(File, Includes.InsertAt,
               (IncludeLine + File.newline(Includes.InsertAt)).str());

  std::string Indentation = memberIndentation(C);
  std::vector<Edits::Item> Items;
  std::vector<AddedBlock> Blocks = findAddedBlocks(All, C);
  if (Blocks.empty() || !File.tokens({Blocks.back().Members.back().second.End,
                                      known(C.ClosingBrace)})
                             .empty()) {
    std::string Comment = Marker.str();
    if (!Includes.Own.empty() && !File.text().contains(Marker))
      Comment += " " + KeepInclude.str();
    Items.push_back({Indentation, startsLine(File, known(C.ClosingBrace))
                                      ? "// " + Comment
                                      : "/* " + Comment + " */"});
    if (!C.EndsPublic)
      Items.push_back({accessIndentation(C), "public:"});
  }
  for (const Member &M : Members)
    Items.push_back({Indentation, memberDeclaration(M)});
  Out.insertItems(File, known(C.ClosingBrace), Items);
}

/// The first token of a body, past any comment on the line of its brace.
static unsigned firstStatement(const Function &F) {
  for (const Token &T :
       F.File->tokens({known(F.OpeningBrace) + 1, F.Bytes.End}))
    if (T.Kind != Token::Comment || T.StartsLine)
      return T.Bytes.Begin;
  return known(F.LastStatement);
}

static void attach(const Function &F, unsigned Before, const Class &Owner,
                   StringRef Qualifier, ArrayRef<Member> Members, Edits &Out) {
  const SourceFile &File = *F.File;
  std::string Indentation = File.indentation(Before).str();
  if (File.text()[Before] == '}')
    Indentation +=
        StringRef(memberIndentation(Owner))
            .substr(Owner.File->indentation(Owner.Bytes.Begin).size());
  std::vector<Edits::Item> Items;
  for (const Member &M : Members)
    if (llvm::none_of(File.tokens(F.Bytes), [&](const Token &T) {
          return !matchTokens(File, T, M.Name + ".attach(").empty();
        }))
      Items.push_back({Indentation, Qualifier.str() + attachStatement(M)});
  Out.insertItems(File, Before, Items);
}

static bool callsBase(const Function &F) {
  bool Calls = false;
  F.forEachNode([&](const Node &N) {
    Calls |=
        N.Callee && N.Name == F.Decl.Name && N.Children[0].Kind == Node::This;
  });
  return Calls;
}

/// clone() empties the copy's children and calls reset(); a hand-written
/// operator= takes over another module's children, but not these members.
static std::optional<Finding> attachAfterCopies(const Index &All,
                                                const Class &Owner,
                                                ArrayRef<Member> Members,
                                                Edits &Out) {
  auto Refuse = [&](FindingKind Kind, const std::string &Why) {
    return Finding{
        Kind, Owner.File->place(Owner.Bytes.Begin),
        fmt::format("'{}' is not quantized: {}", Owner.QualifiedName, Why)};
  };
  bool HasReset = false;
  for (const Class *C : All.withDescendants(Owner)) {
    std::vector<Declaration> Methods = C->Assignments;
    if (C->Reset && (C->IsCloneable || C->HasUnknownBase)) {
      Methods.push_back(*C->Reset);
      HasReset = true;
    }
    for (const Declaration &Method : Methods) {
      std::vector<const Function *> Bodies = All.Code.definitions(Method.Id);
      std::string Name = C->Name + "::" + Method.Name;
      if (Bodies.empty())
        return Refuse(finding::MissingDefinition,
                      "the definition of '" + Name + "' is not in this run");
      for (const Function *F : Bodies) {
        if (C != &Owner && callsBase(*F))
          continue;
        if (!F->OpeningBrace || !F->LastStatement)
          return Refuse(finding::CannotAttach, "a macro writes '" + Name + "'");
        attach(*F,
               Method.Name == "reset" ? firstStatement(*F) : *F->LastStatement,
               *C, C == &Owner ? "" : "this->", Members, Out);
      }
    }
  }
  if (Owner.IsCloneable && !HasReset)
    return Refuse(finding::CannotAttach,
                  "it is Cloneable, and neither it nor a derived class in this "
                  "run defines reset()");
  return std::nullopt;
}

std::optional<Finding> addMembers(const Index &All, const Class &Owner,
                                  ArrayRef<Member> Members, Edits &Out) {
  std::vector<Member> New, Added = findAddedMembers(All, Owner);
  for (const Member &M : Members)
    if (!Owner.Quantizers.contains(M.Name))
      New.push_back(M);
  llvm::append_range(Added, New);

  if (!New.empty() && !Owner.ClosingBrace)
    return Finding{
        finding::CannotAttach, Owner.File->place(Owner.Bytes.Begin),
        fmt::format("'{}' is not quantized: a macro ends "
                    "the class, or its file is included inside a scope",
                    Owner.QualifiedName)};
  if (!New.empty() && All.isPlainData(Owner))
    return Finding{
        finding::CannotAttach, Owner.File->place(Owner.Bytes.Begin),
        fmt::format(
            "'{}' is not quantized: it is constexpr, compared by default or "
            "used in a structured binding, which more members would break",
            Owner.QualifiedName)};
  if (!New.empty())
    declare(All, Owner, New, Out);
  if (Added.empty() || !(Owner.IsModule || Owner.HasUnknownBase))
    return std::nullopt;
  std::optional<Finding> Problem = attachAfterCopies(All, Owner, Added, Out);
  // A class that an earlier run completed need not be seen whole again.
  return New.empty() ? std::nullopt : Problem;
}

} // namespace attnquant
