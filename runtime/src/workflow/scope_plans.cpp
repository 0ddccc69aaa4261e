#include "workflow/scope_plans.h"

#include "workflow/apply.h"

#include <algorithm>

namespace attnquant::detail {
namespace {

class SitePlan final : public ScopePlan {
 public:
  explicit SitePlan(ScopeSource source) : source_(std::move(source)) {}

  void add(Member member, Setting setting) {
    // The quantizer itself will own this plan.
    const Quantizer& declared = *member.quantizer;
    member.quantizer = std::make_shared<Quantizer>(
        declared.owner_class(), declared.member_name(), declared.site());
    member.weight.reset();
    site_.push_back(std::move(member));
    if (setting.note == kUnreachedNote) {
      source_.recipe = nullptr;
    } else if (setting.note == kOnlyInScopesNote) {
      setting.enable = true;
      setting.note.clear();
    }
    settings_.push_back(std::move(setting));
  }

  State state_in(const std::string& scope, Role role) const override {
    std::vector<Member> members = site_;
    for (Member& member : members) {
      member.target.name = scoped_name(scope, member.target.name);
    }
    link_sites(members);
    std::vector<State> states =
        is_saved(members) ? saved_states(members) : new_states(members);
    return std::move(states[members.front().site_members.at(role)]);
  }

 private:
  bool is_saved(const std::vector<Member>& members) const {
    return source_.saved && std::ranges::any_of(members, [&](const auto& m) {
             return source_.saved->contains(m.target.name);
           });
  }

  std::vector<State> saved_states(const std::vector<Member>& members) const {
    std::vector<State> states;
    states.reserve(members.size());
    for (const Member& member : members) {
      const auto entry = source_.saved->find(member.target.name);
      states.push_back(
          entry != source_.saved->end() ? entry->second
                                        : State(member.target.name, {}, {}));
    }
    check_saved(members, states, source_.file);
    return states;
  }

  std::vector<State> new_states(const std::vector<Member>& members) const {
    std::vector<State> states(members.size());
    for (size_t i = 0; i < members.size(); ++i) {
      states[i].name = members[i].target.name;
      states[i].setting = settings_[i];
    }
    if (source_.recipe) {
      states = plan_states(
          members, settings_for(*source_.recipe, targets_of(members)));
    }
    if (source_.is_calibrating) {
      return states;
    }
    const bool is_late = std::ranges::any_of(states, &State::calibrates);
    for (State& state : states) {
      if (is_late && std::exchange(state.setting.enable, false)) {
        state.setting.note = kLateScopeNote;
      }
      state = State(state.name, state.setting, {});
    }
    return states;
  }

  ScopeSource source_;
  std::vector<Member> site_;
  std::vector<Setting> settings_;
};

} // namespace

void plan_scopes(
    const std::vector<Member>& members,
    std::vector<State>& states,
    const ScopeSource& source) {
  for (size_t i = 0; i < members.size(); ++i) {
    if (members[i].is_scoped() || states[i].plan) {
      continue;
    }
    const auto plan = std::make_shared<SitePlan>(source);
    for (const auto& [role, sibling] : members[i].site_members) {
      plan->add(members[sibling], states[sibling].setting);
      if (!states[sibling].plan) {
        states[sibling].plan = plan;
      }
    }
  }
}

} // namespace attnquant::detail
