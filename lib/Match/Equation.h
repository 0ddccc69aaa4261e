// Every product as an einsum equation, and the layouts that follow from it.

#ifndef ATTNQUANT_MATCH_EQUATION_H
#define ATTNQUANT_MATCH_EQUATION_H

#include "Graph/Axes.h"
#include "Graph/Length.h"

#include <array>

namespace attnquant {

/// Label the axes of a product that come from one operand alone.
constexpr std::array<char, 2> SideLabels = {'L', 'R'};

class Equation {
public:
  /// None for an einsum whose equation is unknown or has other than two terms.
  static std::optional<Equation> of(const Value &Product);

  /// The result's axes, for each rank that it may have.
  std::vector<Axes> resultAxes(const Value &Product) const;

  /// The lengths of an operand's last own axis and its last contracted one,
  /// where the result has that rank.
  Length ownLength(const Value &Product, unsigned Side, unsigned Rank) const;
  Length summedLength(const Value &Product, unsigned Side, unsigned Rank) const;
  /// It is matmul's, which also takes operands of rank 1.
  bool takesVectors() const { return Terms[0] == ".lc" && Terms[1] == ".cr"; }

  /// What the product does to an operand's labelled axes.
  struct Effect {
    Axes Contracted, Batched, Own, Result;
  };
  /// None if the operand's rank does not fit.
  std::optional<Effect> apply(unsigned Side, const Axes &Operand) const;

  /// The operand's layout, given the letters for its contracted axes and for
  /// its own. At most MaxOwn axes count as its own; the rest are heads.
  std::string layout(unsigned Side, char Contracted, char Own,
                     size_t MaxOwn = MaxRank) const;
  /// The result's layout, where the tokens come from one side and the channels
  /// from the other.
  std::string resultLayout(unsigned TokenSide, size_t MaxTokens) const;
  size_t countOwn(unsigned Side) const;

private:
  bool isOwn(unsigned Side, char Letter) const;
  bool isContracted(char Letter) const;
  Length length(const Value &Product, unsigned Side, unsigned Rank,
                llvm::function_ref<bool(char)> IsWanted) const;
  std::string ownLetters(unsigned Side, size_t Limit) const;

  std::array<llvm::StringRef, 2> Terms;
  llvm::StringRef Result;
};

} // namespace attnquant

#endif // ATTNQUANT_MATCH_EQUATION_H
