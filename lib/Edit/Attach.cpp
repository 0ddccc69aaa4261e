#include "Edit/Attach.h"

#include "Edit/Spelling.h"

#include "llvm/ADT/StringSet.h"

#include <fmt/format.h>

using llvm::ArrayRef;
using llvm::StringRef;

namespace attnquant {

namespace finding {
constexpr FindingKind AttachBypassed{
    "attach-bypassed", Severity::Warning,
    "run with --revert and then again, or move the attach calls before this "
    "return"};
} // namespace finding

static llvm::StringSet<> attachedIn(const SourceFile &File, Range Bytes) {
  llvm::StringSet<> Names;
  for (const Token &T : File.tokens(Bytes))
    if (T.Text == "attach" && File.before(T).Text == ".")
      Names.insert(File.before(File.before(T)).Text);
  return Names;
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

std::optional<Finding> attachAfterCopies(const Index &All, const Class &Owner,
                                         ArrayRef<Member> Members, Edits &Out) {
  auto Refuse = [&](FindingKind Kind, const std::string &Why,
                    std::vector<Note> Notes = {}) {
    return Finding{
        Kind, Owner.File->place(Owner.Bytes.Begin),
        fmt::format("'{}' is not quantized: {}", Owner.QualifiedName, Why),
        std::move(Notes)};
  };
  bool HasReset = false;
  for (const Class *C : All.withDescendants(Owner)) {
    std::vector<Declaration> Methods = C->Assignments;
    if (C->Reset && (C->IsCloneable || C->HasUnknownBase)) {
      Methods.push_back(*C->Reset);
      HasReset = true;
    }
    StringRef Qualifier = C == &Owner ? "" : "this->";
    for (const Declaration &Method : Methods) {
      std::vector<const Function *> Bodies = All.Code.definitions(Method.Id);
      std::string Name = C->Name + "::" + Method.Name;
      if (Bodies.empty())
        return Refuse(finding::MissingDefinition,
                      "the definition of '" + Name + "' is not in this run");
      for (const Function *F : Bodies) {
        llvm::StringSet<> Attached = attachedIn(*F->File, F->Bytes);
        std::vector<Member> Missing;
        llvm::copy_if(
            Members, std::back_inserter(Missing),
            [&](const Member &M) { return !Attached.contains(M.Name); });
        if (Missing.empty() || (C != &Owner && callsBase(*F)))
          continue;
        if (!F->OpeningBrace)
          return Refuse(finding::CannotAttach, "a macro writes '" + Name + "'");
        if (Method.Name == "reset")
          attach(*F, F->nextStatement(*F->OpeningBrace + 1), *C, Qualifier,
                 Missing, Out);
        for (const Exit &Way : F->Exits) {
          if (!Way.StatementAt)
            return Refuse(
                finding::CannotAttach,
                "'" + Name + "' must attach the quantizers again",
                {{F->File->place(Way.Offset),
                  "no statement fits between the copy and this return"}});
          attach(*F, *Way.StatementAt, *C, Qualifier, Missing, Out);
        }
      }
    }
  }
  if (Owner.IsCloneable && !HasReset)
    return Refuse(finding::CannotAttach,
                  "it is Cloneable, and neither it nor a derived class in this "
                  "run defines reset()");
  return std::nullopt;
}

std::vector<Finding> findBypassedAttaches(const Index &All, const Class &Owner,
                                          ArrayRef<Member> Members) {
  std::vector<Finding> Found;
  for (const Class *C : All.withDescendants(Owner))
    for (const Function *F : All.methods(*C))
      for (const Exit &Way : F->Exits) {
        llvm::StringSet<> Anywhere = attachedIn(*F->File, F->Bytes);
        // No call can follow a copy that is part of the return.
        llvm::StringSet<> OnTheWay = attachedIn(
            *F->File, {Way.LastCopy == Way.Offset ? Way.Offset : F->Bytes.Begin,
                       Way.Offset});
        if (Way.LastCopy && !All.Code.isSuppressed(*F->File, Way.Offset) &&
            llvm::any_of(Members, [&](const Member &M) {
              return Anywhere.contains(M.Name) && !OnTheWay.contains(M.Name);
            }))
          Found.push_back(
              {finding::AttachBypassed, F->File->place(Way.Offset),
               fmt::format("after this return, '{}' calls quantizers that are "
                           "no longer its children",
                           C->QualifiedName)});
      }
  return Found;
}

} // namespace attnquant
