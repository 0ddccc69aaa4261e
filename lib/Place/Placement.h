// Chooses the expressions to wrap for a match, and the object that owns them.

#ifndef ATTNQUANT_PLACE_PLACEMENT_H
#define ATTNQUANT_PLACE_PLACEMENT_H

#include "Match/Attention.h"
#include "Place/Wrap.h"

namespace attnquant {

/// The innermost frame that holds both of a match's products.
const Frame *commonFrame(const Flow &Way);

/// The capture lists that keep a frame from using members. None if `this`
/// cannot be added to one of them.
std::optional<std::vector<unsigned>> missingCaptures(const Frame *In);

/// A wrap around an expression in a method, or in the graph's own function, or
/// in their lambdas. None in another frame, or if the expression is no exact
/// piece of text.
std::optional<Wrap> wrapExpression(const Frame &In, const Node &Written,
                                   const Guard *When);

/// The same, as the statement `variable = quantizer(variable);` before another.
std::optional<Wrap> wrapBefore(const Frame &In, const Node &Statement,
                               const Node &Variable, const Guard *When);

/// The wrap that a call of a quantizer is.
Wrap describePresent(const Value &Quantizer);

class Placer {
public:
  /// All the graph's matches: an expression is wrapped only if it has the same
  /// role every time that it runs.
  Placer(const Graph &G, llvm::ArrayRef<Match> All);

  std::variant<Wraps, Finding> place(const Match &M) const;
  /// Whether some match gives this operand of a product that role.
  bool hasRole(const Value &Product, unsigned Side, Role R) const {
    return OperandRoles.contains({Product.Syntax, Side, R});
  }

private:
  /// An expression that an operand is made from: first the operand itself, then
  /// the argument of each call around it.
  struct Stop {
    const Frame *In;
    const Node *Call, *Written;
    const Value *Passed;
    Layout Axes;
    /// The callee's view of it; null for the operand itself.
    const Value *Argument;
  };
  struct Chain {
    std::vector<Stop> Stops;
    /// Why it goes no further out.
    std::optional<Finding> End;
  };

  Chain follow(const Use &U, Role R) const;
  std::variant<Wrap, Finding> place(const Use &U, Role R, const Value *Owner,
                                    bool MayCapture) const;
  std::optional<Finding> objection(const Stop &S, Role R) const;

  const Graph &G;
  std::map<std::tuple<const Value *, unsigned, Role>, Chain> Chains;
  /// For an expression and a role, the paths on which it has that role.
  std::map<std::pair<const Node *, Role>, std::set<unsigned>> PathsInRole;
  /// The role of each operand of a product that belongs to a match.
  std::set<std::tuple<const Node *, unsigned, Role>> OperandRoles;
};

} // namespace attnquant

#endif // ATTNQUANT_PLACE_PLACEMENT_H
