#include "Syntax/Outline.h"

#include "llvm/ADT/STLExtras.h"

using llvm::StringRef;

namespace attnquant {
namespace {

/// A declaration or statement up to its `;` or `{`, without what parentheses
/// and inner braces hold.
class Head {
public:
  void add(const Token &T) {
    if (T.Text == ")" && Parentheses > 0)
      --Parentheses;
    if (Parentheses == 0)
      Tokens.push_back(&T);
    Parentheses += T.Text == "(";
  }

  bool isInParentheses() const { return Parentheses > 0; }
  const Token *first() const { return Tokens.empty() ? nullptr : Tokens[0]; }
  size_t size() const { return Tokens.size(); }
  /// Out of range, these see an empty token.
  StringRef operator[](size_t I) const {
    return I < size() ? Tokens[I]->Text : "";
  }
  bool isWord(size_t I) const {
    return I < size() && Tokens[I]->Kind == Token::Identifier;
  }
  /// The first of Words outside angle brackets, or size().
  size_t find(std::initializer_list<StringRef> Words, size_t From = 0) const;
  /// The `a::B` that ends at Last, without template arguments.
  std::string pathEndingAt(size_t Last) const;
  std::vector<std::string> paths(size_t From, size_t To) const;
  /// Where the name of the function that it declares is, or size().
  size_t functionName() const;
  /// `operator=` for the index of `operator`.
  std::string nameAt(size_t I) const {
    return ((*this)[I] + ((*this)[I] == "operator" ? (*this)[I + 1] : ""))
        .str();
  }

private:
  int angles(size_t I) const {
    StringRef Text = (*this)[I];
    return (Text == "<") - (Text == ">") - 2 * (Text == ">>");
  }

  std::vector<const Token *> Tokens;
  unsigned Parentheses = 0;
};

size_t Head::find(std::initializer_list<StringRef> Words, size_t From) const {
  for (int Depth = 0; From < size(); Depth += angles(From++))
    if (Depth <= 0 && llvm::is_contained(Words, (*this)[From]))
      return From;
  return size();
}

std::string Head::pathEndingAt(size_t Last) const {
  for (int Depth = angles(Last); Depth < 0 && Last < size();)
    if ((Depth += angles(--Last)) == 0)
      --Last;
  if (!isWord(Last))
    return "";
  std::string Outer = (*this)[Last - 1] == "::" ? pathEndingAt(Last - 2) : "";
  return (Outer.empty() ? "" : Outer + "::") + (*this)[Last].str();
}

std::vector<std::string> Head::paths(size_t From, size_t To) const {
  std::vector<std::string> Outside, Inside;
  for (int Depth = 0; From < To; Depth += angles(From++))
    if (isWord(From) && (*this)[From + 1] != "::")
      (Depth > 0 ? Inside : Outside).push_back(pathEndingAt(From));
  llvm::append_range(Outside, Inside);
  return Outside;
}

size_t Head::functionName() const {
  for (size_t At = find({"(", "operator", "="}); At < size();
       At = find({"(", "operator", "="}, At + 1)) {
    if ((*this)[At] != "(")
      return (*this)[At] == "operator" ? At : size();
    // Macros and attributes come before the name, with parentheses too.
    StringRef Name = (*this)[At - 1];
    if (isWord(At - 1) && (Name != Name.upper() || (*this)[At - 2] == "::") &&
        !Name.starts_with("__") &&
        !llvm::is_contained({"alignas", "decltype", "requires", "explicit"},
                            Name))
      return At - 1;
  }
  return size();
}

std::string join(StringRef Outer, StringRef Name) {
  return (Outer + (Outer.empty() || Name.empty() ? "" : "::") + Name).str();
}

bool readClass(const Head &H, Scope &New) {
  size_t Key = H.find({"class", "struct", "union"});
  size_t Colon = H.find({":"}, Key);
  if (Key == H.size() || H[Key - 1] == "enum" || H.find({"="}, Key) < Colon)
    return false;
  size_t Last = Colon - 1 - (H[Colon - 1] == "final");
  // `struct A *make() const {`
  if (H[Last] == ")" ||
      llvm::is_contained({"const", "noexcept", "override"}, H[Last]))
    return false;
  std::string Written = Last == Key ? "(unnamed)" : H.pathEndingAt(Last);
  New.Kind = Scope::Class;
  New.Path = join(New.Path, Written);
  New.Name = lastName(Written);
  New.Bases = H.paths(Colon, H.size());
  return true;
}

bool readNamespace(const Head &H, Scope &New) {
  size_t Key = H.find({"namespace"});
  if (Key == H.size() &&
      (H[H.size() - 2] != "extern" || H.isWord(H.size() - 1)))
    return false;
  New.Kind = Scope::Namespace;
  if (Key + 1 < H.size() && H[Key - 1] != "inline")
    New.Path = join(New.Path, H.pathEndingAt(H.size() - 1));
  return true;
}

} // namespace

class OutlineReader {
public:
  explicit OutlineReader(Outline &Result)
      : Result(Result), File(Result.File),
        Open{{&Result.Scopes.emplace_back()}} {}

  void read();

private:
  struct Level {
    Scope *In;
    Head Pending = {};
    /// It is part of an expression, or of a constructor's initializers.
    bool IsInHead = false;
  };

  void readDirective(StringRef Name);
  void open(const Token &Brace);
  void endDeclaration();

  Outline &Result;
  const SourceFile &File;
  std::vector<Level> Open;
  /// Each arm of an #if starts where the first did.
  std::vector<std::vector<Level>> AtIf;
};

void OutlineReader::readDirective(StringRef Name) {
  if (Name.starts_with("if"))
    AtIf.push_back(Open);
  else if (Name.starts_with("el") && !AtIf.empty())
    Open = AtIf.back();
  else if (Name == "endif" && !AtIf.empty())
    AtIf.pop_back();
}

void OutlineReader::open(const Token &Brace) {
  const Head &H = Open.back().Pending;
  Scope *Outer = Open.back().In;
  size_t Last = H.size() - 1;
  bool IsInitializer = !H.isInParentheses() &&
                       (H.isWord(Last) || H[Last] == ">") &&
                       H.find({":"}, H.functionName()) < H.size();
  Scope &New = Result.Scopes.emplace_back(
      Scope{Scope::Block, Outer, Brace.Bytes.Begin, "", Outer->Path});
  if (H.isInParentheses() || IsInitializer)
    return Open.push_back({&New, {}, true});

  const Token *First = H.first();
  if (First && !readNamespace(H, New) && !readClass(H, New)) {
    size_t Name = H.functionName();
    New.Name = H.nameAt(Name);
    if (size_t Colons = Name - 1 - (H[Name - 1] == "~"); H[Colons] == "::")
      New.Qualifier = H.pathEndingAt(Colons - 1);
    if (Name < H.size())
      std::fill(Result.ByToken.begin() + (First - File.tokens().begin()),
                Result.ByToken.end(), &New);
  }
  if (First && New.Kind == Scope::Class)
    New.Offset = First->Bytes.Begin;
  Open.back().Pending = {};
  Open.push_back({&New});
}

void OutlineReader::endDeclaration() {
  Head H = std::exchange(Open.back().Pending, {});
  Scope *In = Open.back().In;
  auto AddAlias = [&](size_t Name, size_t From, size_t To) {
    Result.Scopes.push_back({Scope::Alias, In, 0, H[Name].str(),
                             join(In->Path, H[Name]), "", H.paths(From, To)});
  };
  if (size_t Using = H.find({"using"}); H[Using + 2] == "=")
    return AddAlias(Using + 1, Using + 3, H.size());
  if (size_t Typedef = H.find({"typedef"}); Typedef + 1 < H.size())
    return AddAlias(H.size() - 1, Typedef + 1, H.size() - 1);
  size_t Name = H.functionName();
  if (In->Kind == Scope::Class && Name < H.size() && H[Name - 1] != "~" &&
      H[H.size() - 2] != "=" && H[Name] != "static_assert" &&
      H.find({"friend"}) == H.size())
    In->Undefined.push_back(H.nameAt(Name));
}

void OutlineReader::read() {
  bool IsInDirective = false;
  for (const Token &T : File.tokens()) {
    if (T.StartsLine && (IsInDirective = T.Text == "#"))
      readDirective(File.after(T).Text);
    if (!IsInDirective && T.Kind != Token::Comment) {
      if (T.Text == "{") {
        open(T);
      } else if (T.Text == ";") {
        endDeclaration();
      } else if (T.Text != "}") {
        Open.back().Pending.add(T);
      } else if (Open.size() > 1) {
        bool IsInHead = Open.back().IsInHead;
        Open.pop_back();
        if (IsInHead)
          Open.back().Pending.add(T);
      }
    }
    Result.ByToken.push_back(Open.back().In);
  }
}

StringRef lastName(StringRef Path) { return Path.substr(Path.rfind(':') + 1); }

Outline::Outline(const SourceFile &File) : File(File) {
  OutlineReader(*this).read();
}

} // namespace attnquant
