#include "rotation_pairs.h"

#include "error.h"
#include "operand.h"
#include "recipe/config_traits.h"

#include <algorithm>
#include <map>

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

/// Leaves out quantizers whose names and sites tell nothing of their use.
std::vector<Rotator> find_rotators(
    const std::vector<Member>& members, const std::vector<State>& states) {
  std::map<std::string, size_t> indices;
  for (size_t i = 0; i < members.size(); ++i) {
    indices[members[i].target.name] = i;
  }
  std::vector<Rotator> rotators;
  for (size_t i = 0; i < members.size(); ++i) {
    if (!leaves_rotated(states[i].setting.cfg)) {
      continue;
    }
    const std::string& name = members[i].target.name;
    const Site& site = members[i].quantizer->site();
    const auto sibling = [&](const std::string& own, const std::string& other) {
      return name.substr(0, name.size() - own.size()) + other;
    };
    std::string partner;
    Excuse excuse = Excuse::kNone;
    if (site.role != Role::kTensor) {
      // A convolution's last axis is no sum's, so nothing cancels there.
      const bool is_linear = site.layer == Layer::kLinear;
      if (is_linear && site.role == Role::kOutput) {
        excuse = Excuse::kLaterLayer;
      } else if (is_linear && site.role != Role::kBias) {
        partner = sibling(
            site.name_of(site.role),
            site.name_of(
                site.role == Role::kInput ? Role::kWeight : Role::kInput));
        excuse = Excuse::kEarlierOutput;
      }
    } else if (const auto operand = Operand::named(name)) {
      partner = operand->rotation_partner();
      if (!indices.contains(operand->site + "q_bmm_quantizer") ||
          !indices.contains(operand->site + "k_bmm_quantizer")) {
        excuse = Excuse::kUsersCode;
      } else if (operand->letter == 'v') {
        excuse = Excuse::kLaterLayer;
      }
    } else if (name.ends_with("context_quantizer")) {
      partner = sibling("context_quantizer", "v_bmm_quantizer");
      excuse = Excuse::kLaterLayer;
    } else if (!name.ends_with("scores_quantizer")) {
      continue;
    }
    const auto found = indices.find(partner);
    rotators.push_back(
        {i,
         found == indices.end() ? std::nullopt : std::optional(found->second),
         excuse});
  }
  return rotators;
}

bool is_paired(const Rotator& rotator, const std::vector<State>& states) {
  return rotator.partner &&
         leaves_rotated(states[*rotator.partner].setting.cfg);
}

std::string describe_lone(
    const Rotator& rotator, const std::vector<State>& states) {
  const std::string cause =
      rotator.partner
          ? fmt::format(
                "is rotated but {} is not, which would break the model. Rotate "
                "both (a rule with 'cfg: {{rotate: true}}' and 'enable: false' "
                "rotates without rounding), or use",
                states[*rotator.partner].name)
          : "leaves its output rotated, and no quantizer cancels that. Use";
  return fmt::format(
      "{} {} 'rotate: {{enable: true, mode: rotate_back}}'. If your own code "
      "or weights undo the rotation, add 'unpaired: true' to it",
      states[rotator.index].name,
      cause);
}

} // namespace

void share_rotation_sizes(
    const std::vector<Member>& members, std::vector<State>& states) {
  for (const Rotator& rotator : find_rotators(members, states)) {
    Rotation& own = *states[rotator.index].setting.cfg.rotate;
    if (is_paired(rotator, states) && !own.block_size && !own.unpaired) {
      own.block_size = states[*rotator.partner].setting.cfg.rotate->block_size;
    }
  }
}

std::optional<std::string> find_uncancelled_rotation(
    const std::vector<Member>& members, const std::vector<State>& states) {
  std::vector<Rotator> lone;
  for (const Rotator& rotator : find_rotators(members, states)) {
    const State& state = states[rotator.index];
    if (state.setting.cfg.rotate->unpaired) {
      continue;
    }
    if (!is_paired(rotator, states)) {
      lone.push_back(rotator);
    } else if (const State& other = states[*rotator.partner];
               state.setting.cfg.rotate->block_size !=
               other.setting.cfg.rotate->block_size) {
      return fmt::format(
          "{} and {} must be rotated alike; give both the same block_size",
          state.name,
          other.name);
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
