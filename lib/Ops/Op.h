// The kinds of value in a graph, and what holds for each.

#ifndef ATTNQUANT_OPS_OP_H
#define ATTNQUANT_OPS_OP_H

#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace attnquant {

namespace trait {
enum : unsigned {
  /// No tensor, and holds none.
  Plain = 1 << 0,
  /// Holds its inputs.
  Container = 1 << 1,
  Tensor = 1 << 2,
  /// Its elements come from those of its inputs.
  TakesValues = 1 << 3 | Tensor,
  /// Each of its axes is one of the first input's, or new.
  MapsAxes = 1 << 4 | TakesValues,
  /// Nothing is summed or projected, so a weight stays a weight.
  Unmixed = 1 << 5 | MapsAxes,
  /// Each element comes from one element of each input.
  Pointwise = 1 << 6 | Unmixed,
  /// The values of several inputs, side by side or as alternatives.
  Gather = 1 << 7 | Pointwise,
  /// The first input's values, rearranged or not.
  Move = 1 << 8 | Pointwise,
  /// The first input itself.
  Alias = 1 << 9 | Move,
  /// May share the first input's storage.
  View = 1 << 10 | Move,
  /// Only the order of the axes changes.
  Permutes = 1 << 11 | View,
  /// An axis may get another length.
  Resizes = 1 << 12,
  Repeats = 1 << 13 | Resizes | View,
  /// What it does is not known.
  Unseen = 1 << 14 | TakesValues,
};
} // namespace trait

enum class Op : uint8_t {
#define OP(Name, Traits) Name,
#include "Ops/Op.def"
};

struct OpKind {
  std::string_view Name;
  unsigned Traits;
};

namespace trait {
inline constexpr OpKind Kinds[] = {
#define OP(Name, Traits) {#Name, Traits},
#include "Ops/Op.def"
};
} // namespace trait

constexpr std::string_view nameOf(Op Kind) {
  return trait::Kinds[static_cast<unsigned>(Kind)].Name;
}
constexpr bool has(Op Kind, unsigned Traits) {
  return (trait::Kinds[static_cast<unsigned>(Kind)].Traits & Traits) == Traits;
}

constexpr bool isTensor(Op Kind) { return has(Kind, trait::Tensor); }
constexpr bool takesValues(Op Kind) { return has(Kind, trait::TakesValues); }
constexpr bool isAlias(Op Kind) { return has(Kind, trait::Alias); }
constexpr bool isMove(Op Kind) { return has(Kind, trait::Move); }
constexpr bool isGather(Op Kind) { return has(Kind, trait::Gather); }

using OpSet = uint64_t;
static_assert(std::size(trait::Kinds) <= 64);

constexpr OpSet opSet(std::initializer_list<Op> Kinds) {
  OpSet Set = 0;
  for (Op Kind : Kinds)
    Set |= OpSet{1} << static_cast<unsigned>(Kind);
  return Set;
}
constexpr bool contains(OpSet Set, Op Kind) {
  return (Set & opSet({Kind})) != 0;
}

} // namespace attnquant

#endif // ATTNQUANT_OPS_OP_H
