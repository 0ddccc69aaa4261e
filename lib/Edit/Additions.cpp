#include "Edit/Additions.h"

#include "Annotate/Annotator.h"

using llvm::ArrayRef;
using llvm::StringRef;

namespace attnquant {
namespace {

struct Candidate {
  const Token *Name;
  /// Absent if it is not spelled as attnquant would.
  std::optional<DeclaredMember> Declared;
  bool IsBelowMarker;
  /// It is no TensorQuantizer, and so one of no set.
  bool IsLayers;

  /// Its name or label, if attnquant could have chosen it; else empty.
  StringRef generated() const {
    auto IsGenerated = [](StringRef Word) {
      return isGeneratedName(splitPrefix(Word).second);
    };
    if (Declared && IsGenerated(Declared->Is.Label))
      return Declared->Is.Label;
    return IsGenerated(Name->Text) ? Name->Text : "";
  }
};

/// What the members of a class say about each other.
struct Census {
  explicit Census(ArrayRef<Candidate> Candidates);

  /// The sets that have a member of attnquant's naming below a marker.
  std::set<unsigned> Sets;
  bool HasLayers = false;
  /// The q, k and v that those sets lack, and no member above makes up for.
  int Gaps = 0;
  /// TensorQuantizers of other names below a marker.
  int Strangers = 0;
  bool HasAnyBelow = false;
};

Census::Census(ArrayRef<Candidate> Candidates) {
  std::map<unsigned, int> Operands;
  for (const Candidate &C : Candidates) {
    auto [Set, Role] = splitPrefix(C.generated());
    HasAnyBelow |= C.IsBelowMarker;
    if (C.IsLayers)
      HasLayers |= C.IsBelowMarker && !Role.empty();
    else if (Role.empty())
      C.IsBelowMarker ? ++Strangers : --Gaps;
    else if (C.IsBelowMarker)
      Sets.insert(Set);
    if (Role.consume_back("_bmm_quantizer") &&
        llvm::is_contained({"q", "k", "v"}, Role))
      ++Operands[Set];
  }
  for (int Count : llvm::make_second_range(Operands))
    Gaps += 3 - Count;
}

enum class Author { Tool, User, Either };

Author authorOf(const Candidate &C, const Census &Class, bool CameWithInclude) {
  StringRef Name = C.generated();
  if (!C.IsBelowMarker) {
    if (Name.empty())
      return Author::User;
    // It has been moved, if a marker is left without members, or if no member
    // of its set can have been there first.
    if (!Class.HasAnyBelow || (CameWithInclude && !C.IsLayers &&
                               Class.Sets.contains(splitPrefix(Name).first)))
      return Author::Tool;
    return CameWithInclude ? Author::Either : Author::User;
  }
  // It has been renamed, if all have been, or if it fills a gap in a set.
  if (!Name.empty() || (Class.Sets.empty() && !Class.HasLayers))
    return Author::Tool;
  if (C.IsLayers)
    return Class.HasLayers ? Author::Either : Author::User;
  return Class.Gaps == Class.Strangers ? Author::Tool
         : Class.Gaps > 0              ? Author::Either
                                       : Author::User;
}

/// The `public:` between a marker and the first quantizer after it.
const Token *findAccess(const SourceFile &File, const Token &Comment) {
  for (const Token *T = &File.after(Comment);
       !isQuantizerType(*T) &&
       !llvm::is_contained({"", "{", "}", "private", "protected"}, T->Text);
       T = &File.after(*T))
    if (T->Text == "public")
      return T;
  return nullptr;
}

} // namespace

Additions findAdditions(const SourceFile &File, ArrayRef<const Token *> Tokens,
                        bool CameWithInclude) {
  Additions Found;
  std::vector<Candidate> Candidates;
  for (const Token *T : Tokens) {
    if (std::optional<MarkerComment> Comment = readMarker(File, *T)) {
      // Among other words, it counts only where attnquant would have put it.
      if (!Comment->StandsAlone && !isStatic(File, *T) &&
          !llvm::is_contained({"attnquant", "public"}, File.after(*T).Text))
        continue;
      Found.Markers.push_back(*Comment);
      if (const Token *Access = findAccess(File, *T))
        Found.Access.push_back(Access);
    } else if (const Token *Name = declaredName(File, *T)) {
      Candidates.push_back({Name, readMember(File, *T), !Found.Markers.empty(),
                            T->Text != "TensorQuantizer"});
    }
  }

  Census Class(Candidates);
  for (const Candidate &C : Candidates) {
    Author By = Found.Markers.empty() ? Author::User
                                      : authorOf(C, Class, CameWithInclude);
    if (C.Declared && By != Author::Either)
      (By == Author::Tool ? Found.Members : Found.ByHand)
          .push_back(*C.Declared);
    else if (By != Author::User)
      Found.Doubtful.push_back(C.Name);
  }
  return Found;
}

Additions findAdditions(const Index &All, const Class &C) {
  std::vector<const Token *> Tokens;
  if (C.Quantizers.empty())
    return {};
  const SourceFile &Own = *All.Code.Files.at(C.File->path());
  All.forEachToken(C, [&](const SourceFile &File, const Token &T) {
    if (&File == &Own && C.Bytes.contains(T.Bytes.Begin) &&
        isStatic(File, T) == (C.Body != nullptr))
      Tokens.push_back(&T);
  });
  return findAdditions(Own, Tokens, /*CameWithInclude=*/false);
}

std::vector<Member> findAddedMembers(const Index &All, const Class &C) {
  std::vector<Member> Members;
  for (const DeclaredMember &Each : findAdditions(All, C).Members)
    Members.push_back(Each.Is);
  return Members;
}

} // namespace attnquant
