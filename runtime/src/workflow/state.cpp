#include <attnquant/state.h>

#include "base/error.h"
#include "model/collection.h"
#include "model/drift.h"
#include "model/links.h"
#include "model/rotation_pairs.h"
#include "model/soundness.h"
#include "model/transaction.h"
#include "packed/dispatch.h"
#include "recipe/words.h"
#include "workflow/apply.h"
#include "workflow/scope_plans.h"
#include "workflow/state_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

namespace attnquant {
namespace detail {
namespace {

constexpr const char* kUnsavedNote = "not in the state file";

void require_mergeable(const State& state) {
  using enum Calibrator::Method;
  const Config& cfg = state.setting.cfg;
  if (!state.calibrates()) {
    return;
  }
  if (state.scheme().calibrates_bias) {
    fail("a static bias depends on the order of batches, and cannot be merged");
  }
  if (cfg.calibrator.method != kMax && cfg.calibrator.method != kMinMax) {
    fail(
        "only max and min_max can be merged, not {}",
        name_of(cfg.calibrator.method, kCalibratorNames));
  }
}

void merge(State& total, const State& shard) {
  const Config cfg = total.setting.cfg;
  const auto is_unreached = [](const State& state) {
    return !state.setting.enable && state.setting.note == kUnreachedNote;
  };
  const auto is_wanted = [&](const State& state) {
    return state.setting.enable || is_unreached(state);
  };
  if (is_wanted(shard) != is_wanted(total) || shard.setting.cfg != cfg) {
    fail("its configuration differs from that in the first file");
  }
  require_mergeable(shard);
  if (is_unreached(total)) {
    total = shard;
    return;
  }
  if (is_unreached(shard)) {
    require_mergeable(total);
  }
  if (!shard.calibrates()) {
    return;
  }
  Statistics merged = total.statistics();
  const Statistics other = shard.statistics();
  const bool has_extremes = total.scheme().observes_min_max;
  if (has_extremes ? merged.max_val.sizes() != other.max_val.sizes()
                   : merged.amax.sizes() != other.amax.sizes()) {
    fail("its range has another shape than in the first file");
  }
  if (has_extremes) {
    merged.min_val = merged.min_val.minimum(other.min_val);
    merged.max_val = merged.max_val.maximum(other.max_val);
    derive_range(total.codec->grid(), merged);
  } else {
    merged.amax = merged.amax.maximum(other.amax);
  }
  total.codec = std::make_shared<Codec>(cfg, merged);
}

void install_all(
    const std::vector<Member>& members,
    std::vector<State> states,
    const ScopeSource& source) {
  check_saved(members, states, source.file);
  plan_scopes(members, states, source);
  for (size_t i = 0; i < members.size(); ++i) {
    install(*members[i].quantizer, states[i]);
  }
}

/// Gives the quantizers their stand-ins for the scopes that the file has them
/// in. `key_of` maps a name in the model to one in the file.
void open_saved_scopes(
    const std::vector<Member>& members,
    const States& saved,
    const std::function<std::string(const std::string&)>& key_of) {
  std::set<std::string> scopes;
  for (const auto& [name, state] : saved) {
    scopes.insert(state.scope);
  }
  scopes.erase("");
  for (const std::string& scope : scopes) {
    for (const Member& member : members) {
      const std::string name = scoped_name(scope, member.target.name);
      const auto entry = saved.find(key_of ? key_of(name) : name);
      if (entry != saved.end() && entry->second.scope == scope) {
        member.quantizer->in_scope(scope);
      }
    }
  }
}

/// Takes over all of `saved` but its name and its ties.
void fix_to(const State& saved, State& state) {
  State fixed = saved;
  fixed.name = state.name;
  fixed.setting.shared_scale = state.setting.shared_scale;
  fixed.is_fixed = true;
  state = std::move(fixed);
}

/// A loaded scale also goes to the quantizers that share it.
void follow_ties(const std::vector<bool>& loaded, std::vector<State>& states) {
  for (const auto& [label, group] : scale_groups(states)) {
    const auto leader =
        std::ranges::find_if(group, [&](size_t i) { return loaded[i]; });
    if (leader == group.end()) {
      continue;
    }
    for (const size_t i : group) {
      if (!loaded[i]) {
        fix_to(states[*leader], states[i]);
      } else if (!states[i].codec->matches(*states[*leader].codec)) {
        fail(
            "{} and {} share a scale in the model, but differ in the file",
            states[*leader].name,
            states[i].name);
      }
    }
  }
}

/// Makes each quantizer whose rotation a lost one cancelled undo it itself. Its
/// scales are those of rotated values, and so still hold. Returns the names.
std::vector<std::string> rotate_back_without_partner(
    const States& saved,
    const std::vector<Member>& members,
    std::vector<State>& states) {
  std::vector<std::string> names;
  for (size_t i = 0; i < members.size(); ++i) {
    const auto role = members[i].site().rotation_partner();
    const auto partner =
        role && !members[i].sibling(role)
            ? saved.find(members[i].site_name() + Site().name_of(*role))
            : saved.end();
    if (partner == saved.end() || !partner->second.scheme().leaves_rotated) {
      continue;
    }
    Setting setting = states[i].setting;
    if (const auto own = setting.cfg.rotate; own && !own->rotate_back) {
      setting.cfg.rotate = Rotation{own->block_size, /*rotate_back=*/true};
      State closed(states[i].name, setting, states[i].statistics());
      closed.is_fixed = states[i].is_fixed;
      states[i] = std::move(closed);
      names.push_back(states[i].name);
    }
  }
  return names;
}

void warn_of_lost(
    const std::vector<std::string>& lost,
    const std::vector<std::string>& rotated_back,
    const std::filesystem::path& path) {
  if (lost.empty()) {
    return;
  }
  std::string text = formatted(
      "{} has quantizers that the model no longer has, so they are skipped: {}",
      path.string(),
      fmt::join(lost, ", "));
  if (!rotated_back.empty()) {
    text += formatted(
        ". Without them, these undo their own rotation: {}",
        fmt::join(rotated_back, ", "));
  }
  warn(text);
}

} // namespace

void check_saved(
    const std::vector<Member>& members,
    std::vector<State>& states,
    const std::filesystem::path& path) {
  at_place(path.string(), [&] {
    check_links(members, states);
    check_exact_tokens(members, states, packed::is_available);
  });
  // Earlier releases wrote such files, and they must still open.
  if (const auto fault = find_uncancelled_rotation(members, states)) {
    warn(path.string() + ": " + *fault);
  }
  close_packed_rotations(members, states);
}

Drift install_saved(
    const std::vector<Member>& members,
    const std::shared_ptr<const States>& saved,
    const std::filesystem::path& path) {
  Drift drift;
  std::vector<State> states;
  for (const Member& member : members) {
    const std::string& name = member.target.name;
    if (member.is_scoped()) {
      states.emplace_back().is_derived = true;
    } else if (const auto entry = saved->find(name); entry != saved->end()) {
      states.push_back(entry->second);
    } else {
      states.emplace_back(name, Setting{.note = kUnsavedNote}, Statistics());
      drift.gained.push_back(name);
    }
  }
  drift.rotated_back = rotate_back_without_partner(*saved, members, states);
  install_all(members, states, {.saved = saved, .file = path});
  return drift;
}

void warn_of_gained(
    const std::vector<std::string>& names, const std::filesystem::path& path) {
  if (!names.empty()) {
    warn(formatted(
        "{} lacks these quantizers, so they stay off until you calibrate "
        "again: {}",
        path.string(),
        fmt::join(names, ", ")));
  }
}

} // namespace detail

void save_state(ModelRef model, const std::filesystem::path& path) {
  using namespace detail;
  States states;
  for (const Member& member : require_members(model)) {
    states[member.target.name] = settled_state(*member.quantizer);
  }
  write_state_file(states, path);
}

void load_state(ModelRef model, const std::filesystem::path& path) {
  using namespace detail;
  const std::vector<Member> members = require_members(model);
  TakeOver take_over(members);
  const auto saved = std::make_shared<const States>(read_state_file(path));
  std::set<std::string> names;
  std::vector<size_t> found;
  std::vector<size_t> gained;
  for (size_t i = 0; i < members.size(); ++i) {
    if (const std::string& name = members[i].target.name;
        !members[i].is_scoped()) {
      names.insert(name);
      (saved->contains(name) ? found : gained).push_back(i);
    }
  }
  std::vector<std::string> saved_names;
  std::vector<std::string> lost;
  for (const auto& [name, state] : *saved) {
    if (state.scope.empty()) {
      saved_names.push_back(name);
      if (!names.contains(name)) {
        lost.push_back(name);
      }
    }
  }
  const auto is_lost = [&](const std::string& name) {
    return may_be_lost(model, members, name);
  };
  if (!may_be_gained(members, found, gained, Extent::kQuantizer) ||
      !std::ranges::all_of(lost, is_lost)) {
    require_same_names(
        {names.begin(), names.end()},
        saved_names,
        path.string() + ": its quantizers are not the model's");
  }
  Transaction transaction(members);
  const Drift drift = install_saved(members, saved, path);
  open_saved_scopes(members, *saved, {});
  transaction.commit();
  take_over.commit();
  warn_of_gained(drift.gained, path);
  warn_of_lost(lost, drift.rotated_back, path);
}

void load_scales(
    ModelRef model,
    const std::filesystem::path& path,
    const LoadOptions& options) {
  using namespace detail;
  std::vector<Member> members = require_members(model);
  TakeOver take_over(members);
  const States saved = read_state_file(path);
  open_saved_scopes(members, saved, options.rename);
  list_scopes(members);
  std::vector<State> states;
  std::vector<bool> loaded;
  std::vector<size_t> found;
  std::vector<size_t> gained;
  std::vector<std::string> missing;
  bool any_enabled = false;
  for (size_t i = 0; i < members.size(); ++i) {
    const std::string& name = members[i].target.name;
    State& state = states.emplace_back(settled_state(*members[i].quantizer));
    state.name = name;
    loaded.push_back(matches_wildcard(options.quantizer_name, name));
    if (!loaded.back()) {
      continue;
    }
    const std::string key = options.rename ? options.rename(name) : name;
    if (const auto entry = saved.find(key); entry != saved.end()) {
      fix_to(entry->second, state);
      any_enabled |= state.setting.enable;
      found.push_back(i);
    } else {
      // Its rotation stays, for a partner that the wildcard leaves out.
      Setting off = state.setting;
      off.enable = false;
      off.note = kUnsavedNote;
      state = State(name, off, {});
      gained.push_back(i);
      missing.push_back(key);
    }
  }
  at_place(path.string(), [&] {
    // Half a site is no drift here: the other model may lack a q of its own.
    if (!gained.empty() &&
        !may_be_gained(members, found, gained, Extent::kSite)) {
      fail(
          "it lacks {}. Narrow 'quantizer_name', or give 'rename'; its names "
          "are like {}",
          fmt::join(missing, ", "),
          saved.empty() ? "none" : saved.begin()->first);
    }
    if (!any_enabled) {
      fail("'{}' matches no enabled quantizer", options.quantizer_name);
    }
    follow_ties(loaded, states);
  });
  Transaction transaction(members);
  install_all(members, states, {.file = path});
  transaction.commit();
  take_over.commit();
  warn_of_gained(missing, path);
}

void merge_states(
    const std::vector<std::filesystem::path>& shards,
    const std::filesystem::path& output) {
  using namespace detail;
  if (shards.empty()) {
    fail("merge_states needs at least one file");
  }
  States total = read_state_file(shards.front());
  for (size_t i = 1; i < shards.size(); ++i) {
    const std::string source = shards[i].string();
    const States shard = read_state_file(shards[i]);
    require_same_names(
        names_of(total),
        names_of(shard),
        source + ": its quantizers are not those of the first file");
    for (auto& entry : total) {
      at_place(source + ": " + entry.first, [&] {
        merge(entry.second, shard.at(entry.first));
      });
    }
  }
  write_state_file(total, output);
}

} // namespace attnquant
