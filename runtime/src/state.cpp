#include <attnquant/state.h>

#include "collection.h"
#include "error.h"
#include "recipe/config_traits.h"
#include "state_file.h"
#include "transaction.h"

namespace attnquant {
namespace detail {
namespace {

std::vector<std::string> names_of(const States& states) {
  std::vector<std::string> names;
  for (const auto& entry : states) {
    names.push_back(entry.first);
  }
  return names;
}

void require_mergeable(const State& state) {
  using enum Calibrator::Method;
  const Config& cfg = state.setting.cfg;
  if (!state.calibrates()) {
    return;
  }
  if (calibrates_bias(cfg)) {
    fail("a static bias depends on the order of batches, and cannot be merged");
  }
  if (cfg.calibrator.method != kMax && cfg.calibrator.method != kMinMax) {
    fail(
        "only max and min_max can be merged, not {}",
        name_of(cfg.calibrator.method, kCalibratorNames));
  }
}

void merge(State& total, const State& shard) {
  const Config& cfg = total.setting.cfg;
  if (shard.setting.enable != total.setting.enable ||
      shard.setting.cfg != cfg) {
    fail("its configuration differs from that in the first file");
  }
  require_mergeable(shard);
  if (!shard.calibrates()) {
    return;
  }
  Statistics merged = total.parameters.statistics;
  const Statistics& other = shard.parameters.statistics;
  const bool has_extremes = observes_min_max(cfg);
  if (has_extremes ? merged.max_val.sizes() != other.max_val.sizes()
                   : merged.amax.sizes() != other.amax.sizes()) {
    fail("its range has another shape than in the first file");
  }
  if (has_extremes) {
    merged.min_val = merged.min_val.minimum(other.min_val);
    merged.max_val = merged.max_val.maximum(other.max_val);
    derive_range(cfg, merged);
  } else {
    merged.amax = merged.amax.maximum(other.amax);
  }
  total.parameters = Parameters(cfg, merged);
}

} // namespace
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
  const States states = read_state_file(path);
  std::vector<std::string> names;
  for (const Member& member : members) {
    names.push_back(member.target.name);
  }
  require_same_names(
      names,
      names_of(states),
      path.string() + ": its quantizers are not the model's");

  Transaction transaction(members);
  for (const Member& member : members) {
    install(*member.quantizer, states.at(member.target.name));
  }
  transaction.commit();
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
