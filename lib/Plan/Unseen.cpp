#include "Plan/Unseen.h"

#include "Annotate/Stock.h"

#include <fmt/format.h>

using llvm::ArrayRef;

namespace attnquant {

namespace finding {
constexpr FindingKind InactiveCode{
    "inactive-code", Severity::Warning,
    "run attnquant again with the flags that select this code"};
} // namespace finding

static void addUncalledStock(const Index &All, const Exclusions &Excluded,
                             FoundSites &Found) {
  for (auto [F, Made] : All.Stock.Uncalled) {
    const Class *Owner = All.classOf(*F);
    FoundSite &New = Found.Sites.emplace_back(
        FoundSite{describeStock(*F, *Made), Owner, {}});
    New.Report.Owner = Owner ? Owner->QualifiedName : "";
    New.skip(Excluded.check(Owner, *F->File, Made->Offset)
                 .value_or(refuseStock(
                     New.Report.Score,
                     "this module could not be followed to a call")));
  }
}

/// The tokens between the parentheses that follow Callee.
static ArrayRef<Token> argumentsOf(const Token &Callee,
                                   ArrayRef<Token> Tokens) {
  int Depth = 0;
  return Tokens.drop_front(&Callee - Tokens.begin() + 1)
      .take_while([&](const Token &T) {
        return (Depth += (T.Text == "(") - (T.Text == ")")) > 0;
      });
}

/// Whether a call looks like a kernel, by its name or by taking the variables
/// that a site in the same function takes.
static bool resemblesKernel(const Token &Callee, ArrayRef<Token> Arguments,
                            ArrayRef<const Site *> Near) {
  auto Count = [&](llvm::StringRef Text) {
    return llvm::count_if(Arguments,
                          [&](const Token &T) { return T.Text == Text; });
  };
  auto IsTaken = [&](const Operand &O) {
    std::vector<Token> Words = tokenize(O.Text);
    return !Words.empty() && Count(Words.front().Text) > 0;
  };
  bool IsMacro = Callee.Text == Callee.Text.upper();
  const Token &Before = (&Callee)[-1];
  bool IsDeclared = Before.Kind == Token::Identifier && !Callee.StartsLine &&
                    !llvm::is_contained({"return", "else"}, Before.Text);
  return Count(",") >= 2 && !IsMacro && !IsDeclared &&
         (isNamedLikeAttention(Callee.Text) ||
          llvm::any_of(Near, [&](const Site *S) {
            return S->Operands.size() >= Roles.size() &&
                   llvm::all_of(ArrayRef(S->Operands).take_front(Roles.size()),
                                IsTaken);
          }));
}

/// The first call in a piece of text that suggests attention.
static const Token *findAttentionCall(ArrayRef<Token> Tokens, bool IsInFunction,
                                      ArrayRef<const Site *> Near) {
  // An earlier run, with other flags, has been here.
  if (llvm::any_of(Tokens, [](const Token &T) {
        return T.Text.ends_with("_bmm_quantizer");
      }))
    return nullptr;
  const Token *Product = nullptr;
  bool HasSoftmax = false;
  for (const Token &T : Tokens) {
    if (T.Kind != Token::Identifier)
      continue;
    HasSoftmax |= T.Text.contains_insensitive("softmax");
    ArrayRef<Token> Arguments = argumentsOf(T, Tokens);
    Op Kind = Arguments.empty() ? Op::Undefined : lookupOp(T.Text).Kind;
    if (Kind == Op::Attention || (Kind == Op::Opaque && IsInFunction &&
                                  resemblesKernel(T, Arguments, Near)))
      return &T;
    if (Kind == Op::Product && !Product)
      Product = &T;
  }
  return HasSoftmax || !Near.empty() ? Product : nullptr;
}

namespace {

/// The sites and functions of the program, by where they are.
class Surroundings {
public:
  Surroundings(const Index &All, const FoundSites &Found);

  bool hasSiteOrFunction(const SourceFile &File, Range Bytes) const;
  /// The innermost; null if there is none.
  const Function *functionAround(const SourceFile &File, unsigned Offset) const;
  ArrayRef<const Site *> sitesIn(const Function &F);

private:
  auto sitesIn(const SourceFile &File, Range Bytes) const {
    return llvm::make_second_range(
        llvm::make_range(Sites.lower_bound(File.place(Bytes.Begin)),
                         Sites.lower_bound(File.place(Bytes.End))));
  }
  const Function *lastBefore(const SourceFile &File, unsigned Offset) const;

  ArrayRef<const Function *> Functions;
  llvm::DenseMap<const Function *, const Function *> Enclosing;
  std::multimap<Place, const Site *> Sites;
  std::map<const Function *, std::vector<const Site *>> ByFunction;
};

Surroundings::Surroundings(const Index &All, const FoundSites &Found)
    : Functions(All.functions()) {
  for (const FoundSite &S : Found.Sites) {
    Sites.emplace(S.Report.Score, &S.Report);
    Sites.emplace(S.Report.Context, &S.Report);
    if (!S.Runs.empty())
      Sites.emplace(S.Runs[0][0].In->place(*S.Runs[0][0].Call), &S.Report);
  }
  const Function *Outer = nullptr;
  for (const Function *F : Functions) {
    while (Outer &&
           (Outer->File != F->File || !Outer->Bytes.contains(F->Bytes.Begin)))
      Outer = Enclosing.lookup(Outer);
    Enclosing[F] = std::exchange(Outer, F);
  }
}

const Function *Surroundings::lastBefore(const SourceFile &File,
                                         unsigned Offset) const {
  const auto *After = llvm::partition_point(Functions, [&](const Function *F) {
    return std::tie(F->File->path(), F->Bytes.Begin) <
           std::tie(File.path(), Offset);
  });
  return After != Functions.begin() && After[-1]->File.get() == &File
             ? After[-1]
             : nullptr;
}

bool Surroundings::hasSiteOrFunction(const SourceFile &File,
                                     Range Bytes) const {
  const Function *Last = lastBefore(File, Bytes.End);
  return !sitesIn(File, Bytes).empty() ||
         (Last && Bytes.contains(Last->Bytes.Begin));
}

const Function *Surroundings::functionAround(const SourceFile &File,
                                             unsigned Offset) const {
  const Function *F = lastBefore(File, Offset + 1);
  while (F && !F->Bytes.contains(Offset))
    F = Enclosing.lookup(F);
  return F;
}

ArrayRef<const Site *> Surroundings::sitesIn(const Function &F) {
  auto [At, IsNew] = ByFunction.try_emplace(&F);
  if (IsNew)
    llvm::append_range(At->second, sitesIn(*F.File, F.Bytes));
  return At->second;
}

} // namespace

static void addInactive(const Index &All, const Exclusions &Excluded,
                        FoundSites &Found) {
  Surroundings Near(All, Found);
  for (const auto &[Path, Regions] : All.Code.Inactive) {
    const SourceFile &File = *All.Code.Files.at(Path);
    for (Range Region : Regions) {
      // Another translation unit may have compiled it.
      if (Near.hasSiteOrFunction(File, Region))
        continue;
      const Function *Around = Near.functionAround(File, Region.Begin);
      const Token *Call = findAttentionCall(
          File.tokens(Region), Around != nullptr,
          Around ? Near.sitesIn(*Around) : ArrayRef<const Site *>());
      if (Call && !Excluded.check(Around ? All.classOf(*Around) : nullptr, File,
                                  Call->Bytes.Begin))
        Found.Findings.push_back(
            {finding::InactiveCode, File.place(Call->Bytes.Begin),
             fmt::format("'{}' may be attention, and is not quantized: the "
                         "preprocessor skips it with these flags",
                         Call->Text.str())});
    }
  }
}

static void addTruncated(const Index &All, const Exclusions &Excluded,
                         FoundSites &Found) {
  for (const Function *F : All.functions())
    if (F->IsTruncated && mayHoldAttention(F->File->text(F->Bytes)) &&
        !Excluded.check(All.classOf(*F), *F->File, F->Bytes.Begin))
      Found.Findings.push_back(
          {finding::TooComplex, F->File->place(F->Bytes.Begin),
           fmt::format(
               "'{}' is nested too deeply to follow, so attention in it "
               "may not be quantized",
               F->Decl.Name)});
}

void addUnseen(const Index &All, const Exclusions &Excluded,
               FoundSites &Found) {
  addInactive(All, Excluded, Found);
  addUncalledStock(All, Excluded, Found);
  addTruncated(All, Excluded, Found);
}

} // namespace attnquant
