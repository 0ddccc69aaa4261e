#include "workflow/state_file.h"

#include "base/error.h"
#include "io/document.h"
#include "io/file.h"
#include "io/json.h"
#include "recipe/config_io.h"
#include "scheme/scheme.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace attnquant::detail {
namespace {

constexpr const char* kVersionKey = "attnquant_state_version";
constexpr const char* kQuantizersKey = "attnquant_quantizers";
constexpr const char* kVersion = "1";

std::string key_of(const std::string& quantizer, const std::string& table) {
  return quantizer + "." + table;
}

bool is_saved(const Setting& setting, const StatisticKey& key) {
  return setting.enable && key.is_used(setting.cfg);
}

bool is_range(const StatisticKey& key) {
  return key.member != &Statistics::bias && key.member != &Statistics::balance;
}

std::vector<int64_t> range_shape(const Statistics& s) {
  const at::Tensor& table = s.amax.defined() ? s.amax : s.scale;
  return table.defined() && table.numel() > 1 ? table.sizes().vec()
                                              : std::vector<int64_t>();
}

/// ModelOpt lists static blocks as [count, 1].
std::vector<int64_t> shape_in_file(
    const Config& cfg, const std::vector<int64_t>& shape) {
  const auto is_partial = [](auto entry) { return entry.second != kWholeAxis; };
  if (shape.empty() || !cfg.blocks ||
      std::ranges::none_of(cfg.blocks->sizes, is_partial)) {
    return shape;
  }
  return {c10::multiply_integers(shape), 1};
}

Setting read_setting(const Node& node) {
  node.allow_keys(
      {"enable",
       "cfg",
       "rule",
       "note",
       "range_shape",
       "shared_scale",
       "fixed",
       "scope"});
  const Node* shared_scale = node.find("shared_scale");
  return {
      node.at("enable").boolean(),
      read_config(node.at("cfg")),
      node.at("rule").text(),
      node.at("note").text(),
      shared_scale ? shared_scale->text() : ""};
}

void check_values(
    const Array& array, const StatisticKey& key, const Config& cfg) {
  const Grid grid = Scheme(cfg).grid;
  if (array.values.empty()) {
    fail("it is empty");
  }
  for (const float value : array.values) {
    if (!std::isfinite(value) ||
        (key.member == &Statistics::amax && value < 0) ||
        ((key.member == &Statistics::scale ||
          key.member == &Statistics::balance) &&
         value <= 0) ||
        (key.member == &Statistics::zero_point &&
         std::clamp(std::round(value), grid.lo, grid.hi) != value)) {
      fail("it cannot hold the value {}", value);
    }
  }
}

at::Tensor read_table(
    const Array& array,
    const StatisticKey& key,
    const Config& cfg,
    const std::vector<int64_t>& range) {
  check_values(array, key, cfg);
  if (!is_range(key)) {
    return at::tensor(array.values).reshape(array.shape);
  }
  const bool is_single = range.empty() && array.values.size() == 1;
  if (!is_single && array.shape != shape_in_file(cfg, range)) {
    fail(
        "its shape is [{}], but the metadata says [{}]",
        fmt::join(array.shape, ", "),
        fmt::join(shape_in_file(cfg, range), ", "));
  }
  if (const Scheme scheme(cfg);
      !is_single && (scheme.has_dynamic_blocks || scheme.has_fixed_range)) {
    fail("it must be a single value");
  }
  const auto axes =
      std::ranges::count_if(range, [](int64_t size) { return size != 1; });
  if (!cfg.blocks && axes > std::ssize(cfg.axis)) {
    fail(
        "its shape is [{}], which no input can fit with 'axis: [{}]'",
        fmt::join(range, ", "),
        fmt::join(cfg.axis, ", "));
  }
  return at::tensor(array.values).reshape(range);
}

std::vector<std::string> keys_of(const Node& map) {
  std::vector<std::string> keys;
  keys.reserve(map.children.size());
  for (const Node& entry : map.children) {
    keys.push_back(entry.key);
  }
  return keys;
}

const std::string& quantizers_of(
    const Safetensors& file, const std::string& source) {
  const auto version = file.metadata.find(kVersionKey);
  if (version == file.metadata.end() ||
      !file.metadata.contains(kQuantizersKey)) {
    fail("{}: not a state file; save_state writes one", source);
  }
  if (version->second != kVersion) {
    fail(
        "{}: the state has version {}, and this release reads {}",
        source,
        version->second,
        kVersion);
  }
  return file.metadata.at(kQuantizersKey);
}

} // namespace

void require_same_names(
    std::vector<std::string> expected,
    std::vector<std::string> found,
    const std::string& message) {
  std::ranges::sort(expected);
  std::ranges::sort(found);
  const auto only_in = [](const auto& first, const auto& second) {
    std::vector<std::string> names;
    std::ranges::set_difference(first, second, std::back_inserter(names));
    return names.empty() ? "none" : formatted("{}", fmt::join(names, ", "));
  };
  if (expected != found) {
    fail(
        "{}\n  missing: {}\n  extra: {}",
        message,
        only_in(expected, found),
        only_in(found, expected));
  }
}

Array to_array(const at::Tensor& table) {
  const at::Tensor host = table.cpu().contiguous();
  const float* data = static_cast<const float*>(host.const_data_ptr());
  return {
      host.numel() > 1 ? host.sizes().vec() : std::vector<int64_t>(),
      {data, data + host.numel()}};
}

State settled_state(const Quantizer& quantizer) {
  State state = quantizer.state();
  if (state.mode == Mode::kCalibrating) {
    fail("{} is still being calibrated", state.name);
  }
  return state;
}

States read_state_file(const std::filesystem::path& path) {
  const std::string source = path.string();
  const Safetensors file =
      parse_safetensors(read_file(path, kMaxSafetensorsBytes), source);
  const Node quantizers =
      parse_json(quantizers_of(file, source), source, kMaxHeaderValues);

  std::map<std::string, Setting> settings;
  std::vector<std::string> expected;
  for (const Node& node : quantizers.entries()) {
    const Setting& setting = settings[node.key] = read_setting(node);
    for (const StatisticKey& key : statistic_keys()) {
      if (is_saved(setting, key)) {
        expected.push_back(key_of(node.key, key.name));
      }
    }
  }
  require_same_names(
      expected,
      names_of(file.tensors),
      source + ": the keys do not fit the saved settings");

  States states;
  for (const Node& node : quantizers.entries()) {
    const Setting& setting = settings.at(node.key);
    const std::vector<int64_t> range = read_shape(node.at("range_shape"));
    Statistics statistics;
    for (const StatisticKey& key : statistic_keys()) {
      if (is_saved(setting, key)) {
        const std::string name = key_of(node.key, key.name);
        statistics.*key.member =
            at_place(formatted("{}: {}", source, name), [&] {
              return read_table(file.tensors.at(name), key, setting.cfg, range);
            });
      }
    }
    if (statistics.balance.defined() &&
        statistics.balance.sizes() != statistics.bias.sizes()) {
      fail(
          "{}: the balance of {} lacks the shape of its bias",
          source,
          node.key);
    }
    State& state = states[node.key] = {node.key, setting, statistics};
    const Node* fixed = node.find("fixed");
    state.is_fixed = fixed && fixed->boolean();
    if (const Node* scope = node.find("scope")) {
      state.scope = scope->text();
      if (!node.key.starts_with(scoped_name(state.scope, ""))) {
        fail("{}: {} is not in its scope, '{}'", source, node.key, state.scope);
      }
    }
  }
  return states;
}

StoredState stored(const State& state) {
  const Statistics statistics = state.statistics();
  StoredState result{
      state.setting, state.is_fixed, range_shape(statistics), {}, state.scope};
  for (const StatisticKey& key : statistic_keys()) {
    if (is_saved(state.setting, key)) {
      Array& array = result.tables[key.name] = to_array(statistics.*key.member);
      if (is_range(key)) {
        array.shape = shape_in_file(state.setting.cfg, result.range_shape);
      }
    }
  }
  return result;
}

void write_state_file(const States& states, const std::filesystem::path& path) {
  std::map<std::string, StoredState> plain;
  for (const auto& [name, state] : states) {
    plain[name] = stored(state);
  }
  write_state_file(plain, path);
}

void write_state_file(
    const std::map<std::string, StoredState>& states,
    const std::filesystem::path& path) {
  Safetensors file;
  Json::Map quantizers;
  for (const auto& [name, state] : states) {
    const Setting& setting = state.setting;
    Json::Map entry{
        {"enable", setting.enable},
        {"cfg", to_json(setting.cfg)},
        {"rule", setting.rule},
        {"note", setting.note},
        {"range_shape", state.range_shape}};
    if (state.is_fixed) {
      entry.emplace_back("fixed", true);
    }
    if (!setting.shared_scale.empty()) {
      entry.emplace_back("shared_scale", setting.shared_scale);
    }
    if (!state.scope.empty()) {
      entry.emplace_back("scope", state.scope);
    }
    quantizers.emplace_back(name, std::move(entry));
    for (const StatisticKey& key : statistic_keys()) {
      if (const auto table = state.tables.find(key.name);
          table != state.tables.end()) {
        // What would not load is not written.
        at_place(key_of(name, key.name), [&] {
          check_values(table->second, key, setting.cfg);
        });
        file.tensors[key_of(name, key.name)] = table->second;
      }
    }
  }
  const std::string settings = Json(std::move(quantizers)).dump();
  require_same_names(
      names_of(states),
      keys_of(parse_json(settings, path.string(), kMaxHeaderValues)),
      path.string() + ": names that are not UTF-8 cannot be saved");
  file.metadata = {
      {"format", "pt"}, {kVersionKey, kVersion}, {kQuantizersKey, settings}};
  write_file(path, at_place(path.string(), [&] { return serialize(file); }));
}

} // namespace attnquant::detail
