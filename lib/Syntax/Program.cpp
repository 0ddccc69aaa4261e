#include "Syntax/Program.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

namespace attnquant {

static void walk(const Node &N, llvm::function_ref<void(const Node &)> Visit) {
  Visit(N);
  for (const Node &Child : N.Children)
    walk(Child, Visit);
}

void Function::forEachNode(llvm::function_ref<void(const Node &)> Visit) const {
  walk(Body, Visit);
  for (const Lambda &L : Lambdas)
    walk(L.Body, Visit);
}

std::string Function::ownerName() const {
  std::string Name = QualifiedName;
  if (!IsShared)
    Name = llvm::sys::path::stem(File->path()).str() + "." + Name;
  // It goes into a string literal, and into recipes' wildcards.
  for (char &C : Name)
    if (!llvm::isAlnum(C) && !llvm::StringRef(".:-").contains(C))
      C = '_';
  return Name;
}

unsigned Function::nextStatement(unsigned Offset) const {
  return File->tokens({Offset, Bytes.End})
      .drop_while([](const Token &T) {
        return T.Kind == Token::Comment && !T.StartsLine;
      })
      .front()
      .Bytes.Begin;
}

void Program::add(Function F) {
  auto Key = [](const Function &Of) {
    return std::tie(Of.File->path(), Of.Bytes, Of.Fingerprint);
  };
  // Sorted, so that the order of merging does not show in the results.
  auto [At, End] = Functions.equal_range(F.Decl.Id);
  while (At != End && Key(At->second) < Key(F))
    ++At;
  if (At != End && Key(At->second) == Key(F))
    return;
  FunctionId Id = F.Decl.Id;
  Functions.emplace_hint(At, std::move(Id), std::move(F));
}

void Program::suppress(const std::string &Path, Range Bytes) {
  std::set<Range> &Ranges = Suppressed[Path];
  auto After = Ranges.lower_bound({Bytes.End, 0});
  while (After != Ranges.begin() && std::prev(After)->End > Bytes.Begin) {
    Range Other = Ranges.extract(std::prev(After)).value();
    Bytes = {std::min(Bytes.Begin, Other.Begin),
             std::max(Bytes.End, Other.End)};
  }
  Ranges.insert(Bytes);
}

void ClassUses::merge(ClassUses Other) {
  PlainData.merge(Other.PlainData);
  Children.merge(Other.Children);
  for (auto &[From, To] : Other.Flows)
    Flows[From].merge(To);
  IgnoreQuantizers.merge(Other.IgnoreQuantizers);
  SharedModules.merge(Other.SharedModules);
}

void Program::merge(Program Other) {
  for (auto &[Path, File] : Other.Files)
    if (Files.try_emplace(Path, File).first->second->text() != File->text())
      Changed.insert(Path);
  Changed.merge(Other.Changed);
  Uses.merge(std::move(Other.Uses));
  Overrides.merge(Other.Overrides);

  // Keep one copy of each file's text.
  for (auto &[Id, F] : Other.Functions) {
    if (!Changed.contains(F.File->path()))
      F.File = Files[F.File->path()];
    add(std::move(F));
  }
  for (auto &[Id, C] : Other.Classes) {
    if (!Changed.contains(Id.first))
      C.File = Files[Id.first];
    Classes.try_emplace(Id, std::move(C));
  }
  for (auto &[Path, Ranges] : Other.Inactive)
    Inactive[Path].merge(Ranges);
  for (auto &[Path, Ranges] : Other.Suppressed)
    for (Range Bytes : Ranges)
      suppress(Path, Bytes);
}

std::vector<const Function *> Program::definitions(const FunctionId &Id) const {
  std::vector<const Function *> Exact, Namesakes;
  for (auto At = Functions.lower_bound({Id.Usr, ""});
       At != Functions.end() && At->first.Usr == Id.Usr; ++At) {
    const Function &F = At->second;
    if (At->first == Id)
      Exact.push_back(&F);
    // A free function may be declared in more than one place.
    else if (F.IsShared && F.Decl.Class.empty())
      Namesakes.push_back(&F);
  }
  return Exact.empty() ? Namesakes : Exact;
}

std::vector<const Function *> Program::callees(const Node &Call,
                                               const Function &Caller) const {
  const FunctionId &Id = Call.Callee->Id;
  std::vector<const Function *> All = definitions(Id);
  if (!Call.IsVirtual || Call.Children[0].Kind != Node::This || !Caller.Class)
    return All;
  for (auto At = Overrides.lower_bound({Id, {}});
       At != Overrides.end() && At->first == Id; ++At)
    for (const Function *Override : definitions(At->second))
      if (auto Derived = Classes.find(Override->Class.value_or(ClassId()));
          Derived != Classes.end() &&
          llvm::is_contained(Derived->second.Bases, *Caller.Class))
        All.push_back(Override);
  return All;
}

bool Program::isSuppressed(const SourceFile &File, unsigned Offset) const {
  auto Found = Suppressed.find(File.path());
  if (Found == Suppressed.end())
    return false;
  auto After = Found->second.lower_bound({Offset + 1, 0});
  return After != Found->second.begin() && std::prev(After)->contains(Offset);
}

} // namespace attnquant
