#include <attnquant/calibrate.h>

#include "base/error.h"
#include "model/cache_watch.h"
#include "model/collection.h"
#include "model/drift.h"
#include "model/links.h"
#include "model/rotation_pairs.h"
#include "model/soundness.h"
#include "model/strays.h"
#include "model/transaction.h"
#include "packed/dispatch.h"
#include "recipe/words.h"
#include "workflow/apply.h"
#include "workflow/scope_plans.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace attnquant {
namespace detail {
namespace {

constexpr std::string_view kGaveNoTokens =
    "gave nothing but padding and the tokens of keep_first to these quantizers";

void require_data(const std::vector<State>& states, const char* explanation) {
  std::vector<std::string> unreached;
  std::vector<std::string> starved;
  for (const State& state : states) {
    if (state.calibrates() && !state.observer.has_data()) {
      (state.was_offered_data ? starved : unreached).push_back(state.name);
    }
  }
  if (!unreached.empty()) {
    fail("{}: {}", explanation, fmt::join(unreached, ", "));
  }
  if (!starved.empty()) {
    fail(
        "the calibration loop {}: {}. Calibrate on longer inputs",
        kGaveNoTokens,
        fmt::join(starved, ", "));
  }
}

void set_states(
    const std::vector<Member>& members, const std::vector<State>& states) {
  for (size_t i = 0; i < members.size(); ++i) {
    members[i].quantizer->set_state(states[i]);
  }
}

std::vector<State> observed_states(const std::vector<Member>& members) {
  std::vector<State> states;
  states.reserve(members.size());
  for (const Member& member : members) {
    State& state = states.emplace_back(member.quantizer->state());
    at_place(state.name, [&] { state.observer.settle(); });
  }
  return states;
}

void run_search(
    const std::vector<Member>& members,
    std::vector<State>& states,
    const std::function<void()>& loop) {
  std::vector<State> second = states;
  for (State& state : second) {
    if (state.searches()) {
      state.observer.start_search();
      state.was_offered_data = false;
    } else {
      state.setting.enable = false;
    }
  }
  set_states(members, second);
  loop();
  second = observed_states(members);
  require_data(
      second,
      "mse_search runs the calibration loop twice, and the second run did not "
      "reach");
  for (size_t i = 0; i < states.size(); ++i) {
    if (states[i].searches()) {
      states[i] = std::move(second[i]);
    }
  }
}

/// Stands in for a loop where only weights need data.
void observe_weights(const std::vector<Member>& members) {
  for (const Member& member : members) {
    if (member.weight.defined()) {
      member.quantizer->handle()(member.weight);
    }
  }
}

/// A rule for whole layers also reaches those that have no bias.
void disable_unused_biases(
    const std::vector<Member>& members, std::vector<State>& states) {
  for (size_t i = 0; i < members.size(); ++i) {
    if (members[i].site().role == Role::kBias && states[i].calibrates() &&
        !states[i].observer.has_data()) {
      states[i].setting.enable = false;
      states[i].setting.note = "calibration saw no bias";
    }
  }
}

/// A site is turned off whole, and keeps its rotations, so that nothing in it
/// lacks a partner. Returns the names of those that were on.
std::vector<std::string> disable_site(
    const Member& member, std::vector<State>& states, const char* note) {
  std::vector<std::string> names;
  for (const auto& [role, sibling] : member.site_members) {
    if (Setting& setting = states[sibling].setting; setting.enable) {
      setting.enable = false;
      setting.note = note;
      names.push_back(states[sibling].name);
    }
  }
  return names;
}

/// A loop need not reach a site outside its scopes, nor in every scope that the
/// program has once had.
void disable_other_scopes(
    const std::vector<Member>& members, std::vector<State>& states) {
  if (std::ranges::none_of(states, &Observer::has_data, &State::observer)) {
    return;
  }
  for (size_t i = 0; i < members.size(); ++i) {
    const Member& member = members[i];
    if (states[i].calibrates() && !states[i].observer.has_data() &&
        (member.has_scopes || member.is_scoped())) {
      disable_site(
          member,
          states,
          member.has_scopes ? kOnlyInScopesNote : kLateScopeNote);
    }
  }
}

/// Nor need it reach a site that the project has gained since it was written.
void disable_gained_sites(
    const std::vector<Member>& members, std::vector<State>& states) {
  std::vector<size_t> reached;
  std::vector<size_t> unreached;
  for (size_t i = 0; i < members.size(); ++i) {
    if (states[i].calibrates()) {
      (states[i].observer.has_data() ? reached : unreached).push_back(i);
    }
  }
  if (unreached.empty() ||
      !may_be_gained(members, reached, unreached, Extent::kSite)) {
    return;
  }
  std::vector<std::string> names;
  for (const size_t i : unreached) {
    std::ranges::move(
        disable_site(members[i], states, kUnreachedNote),
        std::back_inserter(names));
  }
  warn(formatted(
      "the calibration loop {}, so they stay off: {}. Reach them, or disable "
      "them with a rule",
      std::ranges::all_of(
          unreached, [&](size_t i) { return states[i].was_offered_data; })
          ? kGaveNoTokens
          : "never reached these quantizers",
      fmt::join(names, ", ")));
}

/// Where a class has several objects, each is taken for a layer already.
void watch_spreads(
    const std::vector<Member>& members, std::vector<State>& states) {
  const auto declaration = [&](size_t i) {
    const Quantizer& quantizer = *members[i].quantizer;
    return std::pair(quantizer.owner_class(), quantizer.member_name());
  };
  std::map<std::pair<std::string, std::string>, int64_t> objects;
  for (size_t i = 0; i < members.size(); ++i) {
    objects[declaration(i)] += !members[i].is_scoped();
  }
  for (size_t i = 0; i < members.size(); ++i) {
    if (may_spread(members[i], states[i]) && objects[declaration(i)] == 1) {
      states[i].spread.watch();
    }
  }
}

void warn_of_spreads(const std::vector<State>& states) {
  std::vector<std::pair<std::string, Spread::Extremes>> wide;
  for (const State& state : states) {
    if (const auto extremes = state.spread.if_wide()) {
      wide.emplace_back(state.name, *extremes);
    }
  }
  if (!wide.empty()) {
    warn(describe_spreads(wide));
  }
}

void warn_of_overflows(const std::vector<State>& states) {
  std::vector<std::string> faults;
  for (const State& state : states) {
    if (const auto fault = state.overflow.fault(state.setting.cfg)) {
      faults.push_back(formatted("{}: {}", state.name, *fault));
    }
  }
  if (!faults.empty()) {
    warn(describe_overflows(faults));
  }
}

void warn_of_unbalanced(const std::vector<State>& states) {
  std::vector<std::string> names;
  for (const State& state : states) {
    if (state.lacks_queries()) {
      names.push_back(state.name);
    }
  }
  if (!names.empty()) {
    warn(describe_unbalanced(names));
  }
}

/// The lists grow by the scopes that `loop` opens.
void calibrate(
    std::vector<Member>& members,
    std::vector<State>& states,
    const std::function<void()>& loop) {
  const std::function<void()> pass =
      loop ? loop : [&] { observe_weights(members); };
  {
    const StrayWatch watch;
    watch_spreads(members, states);
    set_states(members, states);
    pass();
    list_scopes(members);
    states = observed_states(members);
    if (loop) {
      watch.warn_of_strays();
      warn_of_spreads(states);
      warn_of_overflows(states);
      warn_of_unbalanced(states);
      disable_unused_biases(members, states);
      disable_other_scopes(members, states);
      disable_gained_sites(members, states);
    }
  }
  require_data(
      states,
      loop ? "the calibration loop must reach every enabled static quantizer, "
             "or a rule must disable it. It never reached"
           : "quantize needs a calibration loop for");
  if (std::ranges::any_of(states, &State::searches)) {
    run_search(members, states, pass);
  }
}

} // namespace

std::vector<Target> targets_of(const std::vector<Member>& members) {
  std::vector<Target> targets;
  targets.reserve(members.size());
  for (const Member& member : members) {
    targets.push_back(member.target);
  }
  return targets;
}

std::vector<State> plan_states(
    const std::vector<Member>& members, const std::vector<Setting>& settings) {
  std::vector<State> states(members.size());
  for (size_t i = 0; i < members.size(); ++i) {
    states[i].name = members[i].target.name;
    states[i].setting = settings[i];
    states[i].mode = Mode::kCalibrating;
    if (const auto keys = members[i].sibling(Role::kKey);
        keys && members[i].site().role == Role::kQuery) {
      states[i].keys = members[*keys].quantizer;
      states[i].feeds_keys = settings[*keys].cfg.balance;
    }
  }
  check_links(members, states);
  check_exact_tokens(members, states, packed::is_available);
  share_rotation_sizes(members, states);
  if (const auto fault = find_uncancelled_rotation(members, states)) {
    throw_error(*fault);
  }
  close_packed_rotations(members, states);
  return states;
}

void warn_of_doubts(
    const std::vector<Member>& members, const std::vector<State>& states) {
  for (const auto& [label, group] : scale_groups(states)) {
    if (group.size() == 1) {
      warn(formatted(
          "the shared scale '{}' has only one enabled quantizer, {}",
          label,
          states[group.front()].name));
    }
  }
  warn_of_statistics_across_new_tokens(members, states);
}

bool may_spread(const Member& member, const State& state) {
  const Site& site = member.site();
  return !member.is_scoped() && state.calibrates() &&
         state.scheme().calibrates_range &&
         (site.is_key_or_value() || site.role == Role::kQuery);
}

} // namespace detail

void quantize(
    ModelRef model, const Recipe& recipe, const std::function<void()>& loop) {
  using namespace detail;
  std::vector<Member> members = require_members(model);
  TakeOver take_over(members);
  if (loop && std::ranges::any_of(recipe.rules(), [](const Rule& rule) {
        return rule.cached.has_value();
      })) {
    members = find_caches(model, loop);
  }
  const std::vector<Target> targets = targets_of(members);
  const bool awaits = program_has_scopes && awaits_scopes(recipe, targets);
  std::vector<State> states = plan_states(
      members,
      awaits ? settings_for(recipe, targets) : resolve(recipe, targets));
  warn_of_doubts(members, states);
  const auto kept_recipe = std::make_shared<const Recipe>(recipe);
  plan_scopes(members, states, {kept_recipe, /*is_calibrating=*/true});
  Transaction transaction(members);
  calibrate(members, states, loop);
  if (awaits && loop) {
    resolve(recipe, targets_of(members));
  } else if (
      awaits &&
      std::ranges::none_of(states, &Setting::enable, &State::setting)) {
    warn("the recipe enables no quantizer until a Scope that it names appears");
  }
  for (State& state : states) {
    const Statistics statistics = state.calibrates()
                                      ? state.observer.result(state.setting.cfg)
                                      : Statistics();
    state = State(state.name, state.setting, statistics);
  }
  unite_ranges(states);
  plan_scopes(members, states, {kept_recipe});
  for (size_t i = 0; i < members.size(); ++i) {
    install(*members[i].quantizer, states[i]);
  }
  transaction.commit();
  take_over.commit();
}

void reset_quantizers(ModelRef model) {
  using namespace detail;
  const std::vector<Member> members = ModelAccess::members(model);
  TakeOver(members).commit();
  for (const Member& member : members) {
    member.quantizer->set_state({});
  }
}

void unfreeze_observers(ModelRef model) {
  using namespace detail;
  const std::vector<Member> members = require_members(model);
  Transaction transaction(members);
  bool any = false;
  const auto has_warned_of_clones = std::make_shared<std::atomic<bool>>();
  for (const Member& member : members) {
    State state = member.quantizer->state();
    const Config& cfg = state.setting.cfg;
    if (!state.setting.enable || !state.scheme().calibrates_range) {
      continue;
    }
    if (state.mode == Mode::kCalibrating) {
      fail("call unfreeze_observers after quantize, not in its loop");
    }
    if (state.is_fixed || !state.setting.shared_scale.empty()) {
      continue; // It must stay equal to another scale.
    }
    if (state.scheme().uses_histogram || state.searches()) {
      fail(
          "{}: only max, min_max and moving_average can go on observing, not "
          "{}",
          member.target.name,
          name_of(cfg.calibrator.method, kCalibratorNames));
    }
    state.mode = Mode::kTraining;
    state.is_clone = false;
    state.has_warned_of_clones = has_warned_of_clones;
    state.observer = Observer(state.statistics());
    member.quantizer->set_state(std::move(state));
    any = true;
  }
  if (!any) {
    fail(
        "no quantizer has a calibrated range to update; call quantize first. "
        "Shared and fixed scales never change");
  }
  transaction.commit();
}

void freeze_observers(ModelRef model) {
  using namespace detail;
  const std::vector<Member> members = require_members(model);
  Transaction transaction(members);
  for (const Member& member : members) {
    if (State state = member.quantizer->state();
        state.mode == Mode::kTraining) {
      at_place(state.name, [&] { state.observer.settle(); });
      state.mode = Mode::kFrozen;
      state.observer = {};
      member.quantizer->set_state(std::move(state));
    }
  }
  transaction.commit();
}

} // namespace attnquant
