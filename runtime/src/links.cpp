#include "links.h"

#include "error.h"
#include "recipe/config_traits.h"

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
      cfg.bias || keeps_tokens(cfg)) {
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
  std::map<std::string_view, const State*> by_name;
  for (size_t i = 0; i < members.size(); ++i) {
    by_name[members[i].target.name] = &states[i];
  }
  for (size_t i = 0; i < members.size(); ++i) {
    if (!states[i].setting.enable ||
        !has_derived_scale(states[i].setting.cfg)) {
      continue;
    }
    const std::string& name = members[i].target.name;
    const Site& site = members[i].quantizer->site();
    at_place(name, [&] {
      if (site.role != Role::kBias) {
        fail("num_bits 32 is only for a layer's bias_quantizer");
      }
      const std::string owner =
          name.substr(0, name.size() - site.name_of(Role::kBias).size());
      for (const Role role : {Role::kInput, Role::kWeight}) {
        const std::string source = owner + site.name_of(role);
        if (!by_name.contains(source)) {
          fail("the model lacks {}", source);
        }
        check_bias_source(*by_name.at(source), role);
      }
    });
  }
}

void check_tie(const State& state, const State& first) {
  const Config& cfg = state.setting.cfg;
  if (cfg.dynamic || cfg.blocks || !cfg.axis.empty() || cfg.bias ||
      cfg.rotate || has_derived_scale(cfg)) {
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
    return (states[i].parameters.statistics.*member).reshape({});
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
  for (const auto& group : scale_groups(states)) {
    at_place(fmt::format("the shared scale '{}'", group.first), [&] {
      for (const size_t i : group.second) {
        check_tie(states[i], states[group.second.front()]);
      }
    });
  }
}

void unite_ranges(std::vector<State>& states) {
  for (const auto& [label, group] : scale_groups(states)) {
    const Config& cfg = states[group.front()].setting.cfg;
    if (!calibrates_range(cfg)) {
      continue;
    }
    Statistics united;
    if (observes_min_max(cfg)) {
      united.min_val = widest(states, group, &Statistics::min_val);
      united.max_val = widest(states, group, &Statistics::max_val);
      derive_range(cfg, united);
    } else {
      united.amax = widest(states, group, &Statistics::amax);
    }
    for (const size_t i : group) {
      states[i].parameters = Parameters(cfg, united);
    }
  }
}

} // namespace attnquant::detail
