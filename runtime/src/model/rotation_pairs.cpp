#include "model/rotation_pairs.h"

#include "base/error.h"

#include <algorithm>

namespace attnquant::detail {
namespace {

/// What else, besides its partner, might cancel a rotation.
enum class Excuse {
  kNone,
  /// It was placed by hand, among code that is unknown.
  kUsersCode,
  kLaterLayer,
  kEarlierOutput,
};

/// A quantizer that leaves its output rotated.
struct Rotator {
  size_t index;
  std::optional<size_t> partner;
  Excuse excuse;
};

Excuse excuse_of(const Member& member) {
  const Site& site = member.site();
  const bool is_operand = !site.is_of_layer() && site.role != Role::kScores &&
                          site.role != Role::kContext;
  if (is_operand &&
      !(member.sibling(Role::kQuery) && member.sibling(Role::kKey))) {
    return Excuse::kUsersCode;
  }
  if (site.layer != Layer::kLinear) {
    return Excuse::kNone;
  }
  switch (site.role) {
    case Role::kValue:
    case Role::kContext:
    case Role::kOutput:
      return Excuse::kLaterLayer;
    case Role::kInput:
    case Role::kWeight:
      return Excuse::kEarlierOutput;
    default:
      return Excuse::kNone;
  }
}

/// Leaves out quantizers whose sites tell nothing of their use.
std::vector<Rotator> find_rotators(
    const std::vector<Member>& members, const std::vector<State>& states) {
  std::vector<Rotator> rotators;
  for (size_t i = 0; i < members.size(); ++i) {
    const Site& site = members[i].site();
    if (states[i].scheme().leaves_rotated && site.role != Role::kTensor &&
        site.role != Role::kOperand) {
      rotators.push_back(
          {i,
           members[i].sibling(site.rotation_partner()),
           excuse_of(members[i])});
    }
  }
  return rotators;
}

/// That of a quantizer that leaves its output rotated.
std::optional<Rotation> lasting_rotation(
    const std::vector<State>& states, std::optional<size_t> index) {
  return index && states[*index].scheme().leaves_rotated
             ? states[*index].setting.cfg.rotate
             : std::nullopt;
}

std::string describe_lone(
    const Rotator& rotator, const std::vector<State>& states) {
  const std::string cause =
      rotator.partner
          ? formatted(
                "is rotated but {} is not, which would break the model. Rotate "
                "both (a rule with 'cfg: {{rotate: true}}' and 'enable: false' "
                "rotates without rounding), or use",
                states[*rotator.partner].name)
          : "leaves its output rotated, and no quantizer cancels that. Use";
  return formatted(
      "{} {} 'rotate: {{enable: true, mode: rotate_back}}'. If your own code "
      "or weights undo the rotation, add 'unpaired: true' to it",
      states[rotator.index].name,
      cause);
}

} // namespace

void share_rotation_sizes(
    const std::vector<Member>& members, std::vector<State>& states) {
  for (const Rotator& rotator : find_rotators(members, states)) {
    std::optional<Rotation>& own = states[rotator.index].setting.cfg.rotate;
    const auto other = lasting_rotation(states, rotator.partner);
    if (own && other && !own->block_size && !own->unpaired) {
      own->block_size = other->block_size;
    }
  }
}

void close_packed_rotations(
    const std::vector<Member>& members, std::vector<State>& states) {
  for (const Rotator& rotator : find_rotators(members, states)) {
    const auto own = lasting_rotation(states, rotator.index);
    if (!members[rotator.index].is_packed() || !rotator.partner || !own ||
        own->unpaired || own != lasting_rotation(states, rotator.partner)) {
      continue;
    }
    for (const size_t i : {rotator.index, *rotator.partner}) {
      State& state = states[i];
      state.setting.cfg.rotate =
          Rotation{own->block_size, /*rotate_back=*/true};
      if (state.codec) {
        state.codec =
            std::make_shared<Codec>(state.setting.cfg, state.statistics());
      }
    }
  }
}

std::optional<std::string> find_uncancelled_rotation(
    const std::vector<Member>& members, const std::vector<State>& states) {
  std::vector<Rotator> lone;
  for (const Rotator& rotator : find_rotators(members, states)) {
    const auto own = lasting_rotation(states, rotator.index);
    const auto other = lasting_rotation(states, rotator.partner);
    if (!own || own->unpaired) {
      continue;
    }
    if (!rotator.partner || !other) {
      lone.push_back(rotator);
    } else if (own->block_size != other->block_size) {
      return formatted(
          "{} and {} must be rotated alike; give both the same block_size",
          states[rotator.index].name,
          states[*rotator.partner].name);
    }
  }
  const auto has = [&](Excuse excuse) {
    return std::ranges::find(lone, excuse, &Rotator::excuse) != lone.end();
  };
  // Which layer follows which is unknown.
  const bool may_meet = has(Excuse::kLaterLayer) && has(Excuse::kEarlierOutput);
  for (const Rotator& rotator : lone) {
    if (rotator.excuse == Excuse::kNone ||
        (rotator.excuse != Excuse::kUsersCode && !may_meet)) {
      return describe_lone(rotator, states);
    }
    warn(describe_lone(rotator, states));
  }
  return std::nullopt;
}

} // namespace attnquant::detail
