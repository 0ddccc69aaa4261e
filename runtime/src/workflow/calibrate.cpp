#include <attnquant/calibrate.h>

#include "base/error.h"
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

#include <fmt/ranges.h>

#include <algorithm>

namespace attnquant {
namespace detail {
namespace {

void require_data(const std::vector<State>& states, const char* explanation) {
  std::vector<std::string> unreached;
  for (const State& state : states) {
    if (state.calibrates() && !state.observer.has_data()) {
      unreached.push_back(state.name);
    }
  }
  if (!unreached.empty()) {
    fail("{}: {}", explanation, fmt::join(unreached, ", "));
  }
}

/// Runs `loop` with the quantizers in `states`, and takes those back.
void run_pass(
    const std::vector<Member>& members,
    std::vector<State>& states,
    const std::function<void()>& loop) {
  for (size_t i = 0; i < members.size(); ++i) {
    members[i].quantizer->set_state(states[i]);
  }
  loop();
  for (size_t i = 0; i < members.size(); ++i) {
    states[i] = members[i].quantizer->state();
    at_place(states[i].name, [&] { states[i].observer.settle(); });
  }
}

void run_search(
    const std::vector<Member>& members,
    std::vector<State>& states,
    const std::function<void()>& loop) {
  std::vector<State> second = states;
  for (State& state : second) {
    if (state.searches()) {
      state.observer.start_search();
    } else {
      state.setting.enable = false;
    }
  }
  run_pass(members, second, loop);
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

/// A loop need not reach a site that the project has gained since it was
/// written. The site is turned off whole, and keeps its rotations, so that
/// nothing in it lacks a partner.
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
    for (const auto& [role, sibling] : members[i].site_members) {
      if (Setting& setting = states[sibling].setting; setting.enable) {
        setting.enable = false;
        setting.note = kUnreachedNote;
        names.push_back(states[sibling].name);
      }
    }
  }
  warn(formatted(
      "the calibration loop never reached these quantizers, so they stay off: "
      "{}. Reach them, or disable them with a rule",
      fmt::join(names, ", ")));
}

void calibrate(
    const std::vector<Member>& members,
    std::vector<State>& states,
    const std::function<void()>& loop) {
  const std::function<void()> pass =
      loop ? loop : [&] { observe_weights(members); };
  {
    const StrayWatch watch;
    run_pass(members, states, pass);
    if (loop) {
      watch.warn_of_strays();
      disable_unused_biases(members, states);
      disable_gained_sites(members, states);
    }
  }
  require_data(
      states,
      loop ? "the calibration loop must reach every enabled static quantizer, "
             "or a rule must disable it. Padding and the tokens of keep_first "
             "do not count. It never reached"
           : "quantize needs a calibration loop for");
  if (std::ranges::any_of(states, &State::searches)) {
    run_search(members, states, pass);
  }
}

void warn_of_lone_scales(const std::vector<State>& states) {
  for (const auto& [label, group] : scale_groups(states)) {
    if (group.size() == 1) {
      warn(formatted(
          "the shared scale '{}' has only one enabled quantizer, {}",
          label,
          states[group.front()].name));
    }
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
  }
  check_links(members, states);
  check_exact_tokens(members, states, packed::is_available);
  share_rotation_sizes(members, states);
  if (const auto fault = find_uncancelled_rotation(members, states)) {
    throw_error(*fault);
  }
  close_packed_rotations(members, states);
  warn_of_lone_scales(states);
  warn_of_statistics_across_new_tokens(members, states);
  return states;
}

} // namespace detail

void quantize(
    ModelRef model, const Recipe& recipe, const std::function<void()>& loop) {
  using namespace detail;
  const std::vector<Member> members = require_members(model);
  TakeOver take_over(members);
  std::vector<State> states =
      plan_states(members, resolve(recipe, targets_of(members)));
  Transaction transaction(members);
  calibrate(members, states, loop);
  for (State& state : states) {
    const Statistics statistics = state.calibrates()
                                      ? state.observer.result(state.setting.cfg)
                                      : Statistics();
    state = State(state.name, state.setting, statistics);
  }
  unite_ranges(states);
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
