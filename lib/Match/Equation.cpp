#include "Match/Equation.h"

#include "llvm/ADT/STLExtras.h"

using llvm::StringRef;

namespace attnquant {

std::optional<Equation> Equation::of(const Value &Product) {
  auto [Operands, Result] = StringRef(Product.Equation).split("->");
  if (Operands.count(',') != 1)
    return std::nullopt;
  Equation E;
  std::tie(E.Terms[0], E.Terms[1]) = Operands.split(',');
  E.Result = Result;
  return E;
}

bool Equation::isOwn(unsigned Side, char Letter) const {
  return Letter != '.' && Result.contains(Letter) &&
         !Terms[1 - Side].contains(Letter);
}

bool Equation::isContracted(char Letter) const {
  return Letter != '.' && !Result.contains(Letter);
}

size_t Equation::countOwn(unsigned Side) const {
  return llvm::count_if(Terms[Side], [&](char C) { return isOwn(Side, C); });
}

Length Equation::length(const Value &Product, unsigned Side, unsigned Rank,
                        llvm::function_ref<bool(char)> IsWanted) const {
  StringRef Term = Terms[Side];
  const Value &Operand = *Product.input(Side);
  size_t Dot = Term.find('.');
  size_t Size = Dot == StringRef::npos ? Term.size()
                : Operand.Rank         ? Operand.Rank
                                       : Rank + Term.size() - Result.size();
  auto Last = llvm::find_if(llvm::reverse(Term), IsWanted);
  if (Last == Term.rend() || Size + 1 < Term.size() || Size > MaxRank)
    return {};
  size_t At = Term.rend() - Last - 1;
  return Length::of(Operand, Size, At > Dot ? At + Size - Term.size() : At);
}

Length Equation::ownLength(const Value &Product, unsigned Side,
                           unsigned Rank) const {
  return length(Product, Side, Rank, [&](char C) { return isOwn(Side, C); });
}

Length Equation::summedLength(const Value &Product, unsigned Side,
                              unsigned Rank) const {
  return length(Product, Side, Rank, [&](char C) { return isContracted(C); });
}

std::vector<Axes> Equation::resultAxes(const Value &Product) const {
  std::string Pattern;
  for (char Letter : Result) {
    unsigned Side = isOwn(1, Letter);
    Pattern += Letter == '.'          ? Letter
               : !isOwn(Side, Letter) ? BatchAxis

                                      : SideLabels[Side];
  }
  std::vector<Axes> All = expandPattern(Pattern, Product.Rank);
  // Broadcasting never lowers the rank.
  if (Result.contains('.') && Terms[0].size() == Result.size() &&
      Terms[1].size() == Result.size())
    llvm::erase_if(All, [&](const Axes &Labels) {
      return Labels.size() <
             std::max(Product.input(0)->Rank, Product.input(1)->Rank);
    });
  return All;
}

std::optional<Equation::Effect> Equation::apply(unsigned Side,
                                                const Axes &Operand) const {
  StringRef Term = Terms[Side];
  // As a left operand, linear takes a vector too.
  if (Operand.size() == 1 && (takesVectors() || Term == ".lc"))
    return Effect{Operand, "", "", ""};
  size_t Dot = Term.find('.');
  size_t Named = Term.size() - (Dot != StringRef::npos);
  if (Dot == StringRef::npos ? Operand.size() != Named : Operand.size() < Named)
    return std::nullopt;
  size_t Unnamed = Operand.size() - Named;
  auto LabelsOf = [&](char Letter) -> Axes {
    size_t At = Term.find(Letter);
    if (At == StringRef::npos)
      return Axes(Letter != '.', BatchAxis);
    if (At == Dot)
      return Operand.substr(At, Unnamed);
    return Operand.substr(At > Dot ? At + Unnamed - 1 : At, 1);
  };

  Effect E;
  for (char Letter : Term) {
    if (isContracted(Letter))
      E.Contracted += LabelsOf(Letter);
    else
      (isOwn(Side, Letter) ? E.Own : E.Batched) += LabelsOf(Letter);
  }
  for (char Letter : Result)
    E.Result += LabelsOf(Letter);
  return E;
}

std::string Equation::ownLetters(unsigned Side, size_t Limit) const {
  std::string Owned;
  llvm::copy_if(Result, std::back_inserter(Owned), [&](char C) {
    return Terms[Side].contains(C) && isOwn(Side, C);
  });
  // With grouped heads, q has more axes of its own than k has.
  if (Owned.size() > Limit)
    llvm::erase(Owned, 'h');
  return StringRef(Owned).take_back(Limit).str();
}

/// Label gives 't' or 'd' for a letter, or zero for a batch or head axis.
static std::string spellLayout(StringRef Term,
                               llvm::function_ref<char(char)> Label) {
  auto IsBatch = [&](char C) { return Label(C) == 0; };
  // Batch and head play the same part in a product. Go by the usual letters,
  // then by the usual order.
  size_t Batch = Term.find_first_of("b.");
  if (Batch == StringRef::npos || !IsBatch(Term[Batch])) {
    Batch = llvm::find_if(Term, IsBatch) - Term.begin();
    if (Batch < Term.size() &&
        (Term[Batch] == 'h' ||
         (Batch > 0 && llvm::count_if(Term, IsBatch) == 1)))
      Batch = StringRef::npos;
  }
  std::string Layout;
  for (auto [I, Letter] : llvm::enumerate(Term))
    Layout += Letter == '.'      ? Letter
              : !IsBatch(Letter) ? Label(Letter)
              : I == Batch       ? 'b'
                                 : 'h';
  return Layout;
}

std::string Equation::layout(unsigned Side, char Contracted, char Own,
                             size_t MaxOwn) const {
  std::string Owned = ownLetters(Side, MaxOwn);
  return spellLayout(Terms[Side], [&](char C) {
    return isContracted(C)                ? Contracted
           : llvm::is_contained(Owned, C) ? Own
                                          : '\0';
  });
}

std::string Equation::resultLayout(unsigned TokenSide, size_t MaxTokens) const {
  std::string Tokens = ownLetters(TokenSide, MaxTokens);
  std::string Channels = ownLetters(1 - TokenSide, MaxRank);
  return spellLayout(Result, [&](char C) {
    return llvm::is_contained(Tokens, C)     ? 't'
           : llvm::is_contained(Channels, C) ? 'd'
                                             : '\0';
  });
}

} // namespace attnquant
