#include "model/links.h"

#include "base/error.h"

namespace attnquant::detail {
namespace {

/// The accumulator must have one scale for each output channel.
void check_bias_source(const State& source, Role role) {
  const Config& cfg = source.setting.cfg;
  const bool is_weight = role == Role::kWeight;
  const bool is_coarse =
      !cfg.blocks &&
      (cfg.axis.empty() || (is_weight && cfg.axis == std::vector<int64_t>{0}));
  if (!source.setting.enable || cfg.format != Format::kInteger || !is_coarse ||
      cfg.bias || source.scheme().keeps_tokens) {
    fail(
        "an int32 bias needs {} to be enabled, as integers with one scale{} "
        "and no 'bias' or exact tokens in its cfg. Change that, or disable the "
        "bias quantizer",
        source.name,
        is_weight ? " or 'axis: 0'" : "");
  }
}

void check_biases(
    const std::vector<Member>& members, const std::vector<State>& states) {
  for (size_t i = 0; i < members.size(); ++i) {
    if (!states[i].setting.enable || !states[i].scheme().has_derived_scale) {
      continue;
    }
    const Member& member = members[i];
    at_place(member.target.name, [&] {
      if (member.site().role != Role::kBias) {
        fail("num_bits 32 is only for a layer's bias_quantizer");
      }
      for (const Role role : {Role::kInput, Role::kWeight}) {
        const std::optional<size_t> source = member.sibling(role);
        if (!source) {
          fail("the model lacks {}", member.site().name_of(role));
        }
        check_bias_source(states[*source], role);
      }
    });
  }
}

/// One whose name tells no role may yet hold a KvCache's keys.
void check_balances(
    const std::vector<Member>& members, const std::vector<State>& states) {
  for (size_t i = 0; i < members.size(); ++i) {
    const Role role = members[i].site().role;
    if (states[i].setting.enable && states[i].setting.cfg.balance &&
        role != Role::kKey && role != Role::kTensor) {
      fail(
          "{}: balance is only for keys. Give '*k_bmm_quantizer' a rule of its "
          "own",
          states[i].name);
    }
  }
}

void check_tie(const State& state, const State& first) {
  const Config& cfg = state.setting.cfg;
  if (cfg.dynamic || cfg.blocks || !cfg.axis.empty() || cfg.bias ||
      cfg.rotate || state.scheme().has_derived_scale) {
    fail(
        "{} must have one static scale for the tensor, with no bias or "
        "rotation",
        state.name);
  }
  if (cfg != first.setting.cfg) {
    fail(
        "{} and {} differ in their cfg; give the rule that ties them one",
        first.name,
        state.name);
  }
}

at::Tensor widest(
    const std::vector<State>& states,
    const std::vector<size_t>& group,
    at::Tensor Statistics::* member) {
  const auto table = [&](size_t i) {
    return (states[i].statistics().*member).reshape({});
  };
  at::Tensor result = table(group.front());
  for (const size_t i : group) {
    const at::Tensor other = table(i).to(result.device());
    result = member == &Statistics::min_val ? result.minimum(other)
                                            : result.maximum(other);
  }
  return result;
}

} // namespace

std::map<std::string, std::vector<size_t>> scale_groups(
    const std::vector<State>& states) {
  std::map<std::string, std::vector<size_t>> groups;
  for (size_t i = 0; i < states.size(); ++i) {
    const Setting& setting = states[i].setting;
    if (setting.enable && !setting.shared_scale.empty()) {
      groups[setting.shared_scale].push_back(i);
    }
  }
  return groups;
}

void check_links(
    const std::vector<Member>& members, const std::vector<State>& states) {
  check_biases(members, states);
  check_balances(members, states);
  for (const auto& group : scale_groups(states)) {
    at_place(formatted("the shared scale '{}'", group.first), [&] {
      for (const size_t i : group.second) {
        check_tie(states[i], states[group.second.front()]);
      }
    });
  }
}

void unite_ranges(std::vector<State>& states) {
  for (const auto& [label, group] : scale_groups(states)) {
    const Config& cfg = states[group.front()].setting.cfg;
    const Scheme scheme(cfg);
    if (!scheme.calibrates_range) {
      continue;
    }
    Statistics united;
    if (scheme.observes_min_max) {
      united.min_val = widest(states, group, &Statistics::min_val);
      united.max_val = widest(states, group, &Statistics::max_val);
      derive_range(scheme.grid, united);
    } else {
      united.amax = widest(states, group, &Statistics::amax);
    }
    for (const size_t i : group) {
      states[i].codec = std::make_shared<Codec>(cfg, united);
    }
  }
}

} // namespace attnquant::detail
