#include <attnquant/calibrate.h>

#include "collection.h"
#include "error.h"
#include "recipe/config_traits.h"
#include "strays.h"
#include "transaction.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace attnquant {
namespace detail {
namespace {

bool searches(const State& state) {
  return state.setting.enable && calibrates_range(state.setting.cfg) &&
         state.setting.cfg.calibrator.method == Calibrator::Method::kMseSearch;
}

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
    at_place(states[i].name, [&] { states[i].observer.check_finite(); });
  }
}

void run_search(
    const std::vector<Member>& members,
    std::vector<State>& states,
    const std::function<void()>& loop) {
  std::vector<State> second = states;
  for (State& state : second) {
    if (searches(state)) {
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
    if (searches(states[i])) {
      states[i] = std::move(second[i]);
    }
  }
}

void calibrate(
    const std::vector<Member>& members,
    std::vector<State>& states,
    const std::function<void()>& loop) {
  if (!loop) {
    require_data(states, "quantize needs a calibration loop for");
    return;
  }
  {
    const StrayWatch watch;
    run_pass(members, states, loop);
    watch.warn_of_strays();
  }
  require_data(
      states,
      "the calibration loop must reach every enabled static quantizer, or a "
      "rule must disable it. It never reached");
  if (std::ranges::any_of(states, searches)) {
    run_search(members, states, loop);
  }
}

} // namespace
} // namespace detail

void quantize(
    ModelRef model, const Recipe& recipe, const std::function<void()>& loop) {
  using namespace detail;
  const std::vector<Member> members = require_members(model);
  std::vector<Target> targets;
  for (const Member& member : members) {
    targets.push_back(member.target);
  }
  const std::vector<Setting> settings = resolve(recipe, targets);
  std::vector<State> states(members.size());
  for (size_t i = 0; i < members.size(); ++i) {
    states[i].name = targets[i].name;
    states[i].setting = settings[i];
    states[i].mode = Mode::kCalibrating;
  }

  Transaction transaction(members);
  calibrate(members, states, loop);
  for (size_t i = 0; i < members.size(); ++i) {
    const State& state = states[i];
    const Statistics statistics = state.calibrates()
                                      ? state.observer.result(state.setting.cfg)
                                      : Statistics();
    install(*members[i].quantizer, {state.name, state.setting, statistics});
  }
  transaction.commit();
}

void reset_quantizers(ModelRef model) {
  for (const detail::Member& member : detail::ModelAccess::members(model)) {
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
    if (!state.setting.enable || !calibrates_range(cfg)) {
      continue;
    }
    if (state.mode == Mode::kCalibrating) {
      fail("call unfreeze_observers after quantize, not in its loop");
    }
    if (uses_histogram(cfg) || searches(state)) {
      fail(
          "{}: only max, min_max and moving_average can go on observing, not "
          "{}",
          member.target.name,
          name_of(cfg.calibrator.method, kCalibratorNames));
    }
    state.mode = Mode::kTraining;
    state.observer = Observer(state.parameters.statistics);
    member.quantizer->set_state(std::move(state));
    any = true;
  }
  if (!any) {
    fail("no quantizer has a calibrated range to update; call quantize first");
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
      at_place(state.name, [&] { state.observer.check_finite(); });
      state.mode = Mode::kFrozen;
      state.observer = {};
      member.quantizer->set_state(std::move(state));
    }
  }
  transaction.commit();
}

} // namespace attnquant
