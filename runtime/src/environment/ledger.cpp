#include "environment/ledger.h"

#include "base/error.h"
#include "model/links.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

namespace attnquant::detail {
namespace {

constexpr std::chrono::seconds kBetweenProgressLines(5);

/// A histogram gives one range for the whole tensor.
float& amax_of(StoredState& state) {
  return state.tables.at(kAmaxKey).values.front();
}

} // namespace

void Ledger::enter(const Quantizer& quantizer, const State& state) {
  Setting setting = state.setting;
  if (state.calibrates()) {
    setting.enable = false;
    setting.note = kUnreachedNote;
  }
  Entry entry{
      stored(State(state.name, setting, {})),
      quantizer.scope(),
      quantizer.owner_class() + "::" + quantizer.member_name()};
  const std::lock_guard lock(mutex_);
  entries_.insert_or_assign(state.name, std::move(entry));
}

void Ledger::update(const State& state) {
  Observer observer = state.observer;
  observer.settle();
  if (!observer.has_data()) {
    return;
  }
  const bool is_deferred = state.scheme().uses_histogram;
  Config cfg = state.setting.cfg;
  if (is_deferred) {
    cfg.calibrator = {};
  }
  const State found(state.name, state.setting, observer.result(cfg));

  const std::lock_guard lock(mutex_);
  Entry& entry = entries_.at(state.name);
  entry.stored = stored(found);
  entry.wide_spread = state.spread.if_wide();
  entry.lacks_queries = state.lacks_queries();
  entry.overflow = state.overflow.fault(state.setting.cfg);
  if (is_deferred) {
    entry.histogram = observer.histogram();
  }
  if (const std::string& label = state.setting.shared_scale; !label.empty()) {
    tied_[label][state.name] = found;
    unite(label);
  }
  show_progress(++entry.calls);
}

void Ledger::remove(const std::string& name) {
  const std::lock_guard lock(mutex_);
  entries_.erase(name);
  for (auto& [label, group] : tied_) {
    group.erase(name);
  }
}

void Ledger::unite(const std::string& label) {
  std::vector<State> group;
  for (const auto& [name, state] : tied_.at(label)) {
    group.push_back(state);
  }
  unite_ranges(group);
  for (const State& state : group) {
    entries_.at(state.name).stored = stored(state);
  }
}

void Ledger::show_progress(int64_t calls) {
  const Clock::time_point now = Clock::now();
  if (!start_) {
    start_ = last_shown_ = now;
  } else if (now - last_shown_ >= kBetweenProgressLines) {
    last_shown_ = now;
    tell(formatted(
        "calibrating for {} s, at input {}",
        std::chrono::floor<std::chrono::seconds>(now - *start_).count(),
        calls));
  }
}

std::string Ledger::warnings() const {
  // Where a class has several objects, each is taken for a layer already.
  std::map<std::string, int64_t> objects;
  for (const auto& [name, entry] : entries_) {
    objects[entry.declaration] += entry.scope.empty();
  }
  std::vector<std::pair<std::string, Spread::Extremes>> wide;
  std::vector<std::string> unbalanced;
  std::vector<std::string> overflows;
  for (const auto& [name, entry] : entries_) {
    if (entry.wide_spread && objects[entry.declaration] == 1) {
      wide.emplace_back(name, *entry.wide_spread);
    }
    if (entry.lacks_queries) {
      unbalanced.push_back(name);
    }
    if (entry.overflow) {
      overflows.push_back(name + ": " + *entry.overflow);
    }
  }
  std::string text;
  const auto add = [&](const auto& cases, auto describe) {
    text += cases.empty() ? "" : "\nattnquant: warning: " + describe(cases);
  };
  add(wide, describe_spreads);
  add(overflows, describe_overflows);
  add(unbalanced, describe_unbalanced);
  return text;
}

std::string Ledger::write(const std::filesystem::path& path) const {
  const std::lock_guard lock(mutex_);
  std::map<std::string, StoredState> states;
  std::map<std::string, float> shared_amax;
  std::vector<std::string> unreached;
  int64_t enabled = 0;
  std::set<std::string> with_scopes;
  for (const auto& [name, entry] : entries_) {
    if (!entry.scope.empty()) {
      with_scopes.insert(unscoped_name(entry.scope, name));
    }
  }
  for (const auto& [name, entry] : entries_) {
    StoredState& state = states[name] = entry.stored;
    state.scope = entry.scope;
    Setting& setting = state.setting;
    enabled += setting.enable;
    if (!setting.enable && setting.note == kUnreachedNote) {
      if (with_scopes.contains(name)) {
        setting.note = kOnlyInScopesNote;
      } else {
        unreached.push_back(name);
      }
    }
    if (entry.histogram) {
      amax_of(state) = entry.histogram->amax(setting.cfg);
      float& widest = shared_amax[setting.shared_scale];
      widest = std::max(widest, amax_of(state));
    }
  }
  for (auto& [name, state] : states) {
    if (const std::string& label = state.setting.shared_scale;
        entries_.at(name).histogram && !label.empty()) {
      amax_of(state) = shared_amax.at(label);
    }
  }
  if (enabled == 0) {
    return formatted(
        "no quantizer was calibrated, so {} was not written", path.string());
  }
  write_state_file(states, path);
  std::string text = formatted(
      "wrote the state of {} enabled quantizers. Apply it with "
      "ATTNQUANT_STATE={}",
      enabled,
      path.string());
  if (!unreached.empty()) {
    text += formatted(
        "\nattnquant: the run never reached these, so they stay off: {}",
        fmt::join(unreached, ", "));
  }
  return text + warnings();
}

} // namespace attnquant::detail
