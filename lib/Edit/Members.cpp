#include "Edit/Members.h"

#include "Base/Known.h"
#include "Edit/Additions.h"
#include "Edit/Attach.h"

#include <fmt/format.h>

using llvm::ArrayRef;

namespace attnquant {

static std::string accessIndentation(const Class &C) {
  for (const Token &T : C.File->tokens(C.Bytes))
    if (T.StartsLine &&
        llvm::is_contained({"public", "protected", "private"}, T.Text))
      return C.File->indentation(T.Bytes.Begin).str();
  return C.File->indentation(C.Bytes.Begin).str();
}

MemberWriter::FileFacts::FileFacts(const SourceFile &File)
    : Runtime(File), HasMarker(llvm::any_of(File.tokens(), [&](const Token &T) {
        return readMarker(File, T).has_value();
      })) {}

MemberWriter::MemberWriter(const Index &All) : All(All), Relied(All) {
  for (const auto &[Sharers, Meeting] : All.Code.Uses.SharedModules)
    for (const ClassId &Id : Sharers)
      if (llvm::count(Sharers, Id) > 1)
        Repeated.try_emplace(Id, Meeting);
}

void MemberWriter::declare(const Class &C, ArrayRef<Member> Members,
                           Edits &Out) const {
  const SourceFile &File = *C.File;
  unsigned End = known(C.MembersAt);
  const FileFacts &Facts = Files.try_emplace(&File, File).first->second;
  const IncludeSurvey &Runtime = Facts.Runtime.seenFrom(End);
  if (!Runtime.hasOwnBefore(End) && Runtime.ProvidedAt >= End)
    Out.insert(File, Runtime.InsertAt,
               (IncludeLine + File.newline(Runtime.InsertAt)).str());

  std::vector<DeclaredMember> Earlier = findAdditions(All, C).Members;
  std::string Indentation = memberIndentation(C), Function;
  if (C.Body) {
    if (File.text()[End] != '#')
      Indentation = File.indentation(End);
    Function = Earlier.empty() ? C.Body->ownerName() : Earlier[0].Is.Function;
    if (!Earlier.empty())
      End = C.Body->nextStatement(Earlier.back().Bytes.End);
  }
  std::vector<Edits::Item> Items;
  if (Earlier.empty() ||
      (!C.Body && !File.tokens({Earlier.back().Bytes.End, End}).empty())) {
    std::string Comment = Marker.str();
    if (Runtime.hasOwnBefore(End) && !Facts.HasMarker)
      Comment += " " + KeepInclude.str();
    Items.push_back({Indentation, startsLine(File, End)
                                      ? "// " + Comment
                                      : "/* " + Comment + " */"});
    if (!C.EndsPublic)
      Items.push_back({accessIndentation(C), "public:"});
  }
  for (Member M : Members) {
    M.Function = Function;
    Items.push_back({Indentation, memberDeclaration(M)});
  }
  Out.insertItems(File, End, Items);
}

std::optional<Finding> MemberWriter::findObstacle(const Class &Owner) const {
  auto Refuse = [&](const char *Why, std::vector<Note> Notes) {
    return Finding{
        finding::CannotAttach, Owner.File->place(Owner.Bytes.Begin),
        fmt::format("'{}' is not quantized: {}", Owner.QualifiedName, Why),
        std::move(Notes)};
  };
  if (!Owner.MembersAt)
    return Refuse(
        Owner.Body
            ? "it is constexpr, a macro opens it, or its file is included "
              "inside a scope"
            : "a macro ends the class, or its file is included inside a scope",
        {});
  if (std::optional<Note> Use = Relied.on(Owner))
    return Refuse("more members would change what the program does", {*Use});
  if (auto Twice = Repeated.find(Owner.Id); Twice != Repeated.end())
    return Refuse("two of its instantiations would share their quantizers",
                  {{Twice->second, "they are bases of one module here"}});
  return std::nullopt;
}

std::optional<Finding> MemberWriter::add(const Class &Owner,
                                         ArrayRef<Member> Members,
                                         Edits &Out) const {
  std::vector<Member> New, Added = findAddedMembers(All, Owner);
  for (const Member &M : Members)
    if (!Owner.Quantizers.contains(M.Name))
      New.push_back(M);
  llvm::append_range(Added, New);

  if (!New.empty()) {
    if (std::optional<Finding> Obstacle = findObstacle(Owner))
      return Obstacle;
    declare(Owner, New, Out);
  }
  if (Added.empty() || !Owner.mayBeModule())
    return std::nullopt;
  std::optional<Finding> Problem = attachAfterCopies(All, Owner, Added, Out);
  // A class that an earlier run completed need not be seen whole again.
  return New.empty() ? std::nullopt : Problem;
}

} // namespace attnquant
