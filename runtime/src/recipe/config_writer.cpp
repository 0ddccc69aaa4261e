#include "recipe/config_io.h"

#include "base/format.h"
#include "recipe/words.h"
#include "scheme/formats.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace attnquant::detail {
namespace {

/// A map that leaves out the defaults.
struct Entries {
  Entries& add(std::string key, Json value) {
    map.emplace_back(std::move(key), std::move(value));
    return *this;
  }
  template <typename Value>
  Entries& add_if_set(const char* key, const std::optional<Value>& value) {
    return value ? add(key, *value) : *this;
  }
  template <typename Value>
  Entries& add_unless(const char* key, const Value& value, const Value& usual) {
    return value == usual ? *this : add(key, value);
  }
  Entries& add_type(bool dynamic) {
    return dynamic ? add("type", kTypeNames[dynamic]) : *this;
  }

  Json::Map map;
};

Json write(const Calibrator& c) {
  using enum Calibrator::Method;
  Entries entries;
  entries.add("method", name_of(c.method, kCalibratorNames));
  if (c.method == kMovingAverage) {
    entries.add("averaging_constant", c.averaging_constant);
  } else if (c.method == kPercentile) {
    entries.add("percentile", c.percentile);
  } else if (c.method == kEntropy || c.method == kMse) {
    entries.add("stride", c.stride);
  } else if (c.method == kMseSearch) {
    entries.add("start_multiplier", c.start_multiplier)
        .add("stop_multiplier", c.stop_multiplier)
        .add("step_size", c.step_size);
  }
  return entries.map;
}

Json write(const Blocks& blocks) {
  Entries entries;
  for (const auto& [axis, size] : blocks.sizes) {
    entries.add(std::to_string(axis), size == kWholeAxis ? Json() : size);
  }
  entries.add_type(blocks.dynamic);
  if (blocks.scale_format != ScaleFormat::kFloat32) {
    entries.add("scale_bits", describe(blocks.scale_format).name);
  }
  return entries.add_unless("signed_scale", blocks.signed_scale, false).map;
}

Json write(const Bias& bias) {
  Entries entries;
  for (auto axis = bias.axes.begin(); axis != bias.axes.end(); ++axis) {
    if (std::find(bias.axes.begin(), axis, *axis) == axis) {
      entries.add(std::to_string(*axis), Json());
    }
  }
  if (bias.method != Bias::Method::kMean) {
    entries.add("method", name_of(bias.method, kBiasMethodNames));
  }
  return entries.add_type(bias.dynamic).map;
}

Json write(const Rotation& rotation) {
  return Entries()
      .add("enable", true)
      .add("mode", kRotateModeNames[rotation.rotate_back])
      .add_if_set("block_size", rotation.block_size)
      .add_unless("unpaired", rotation.unpaired, false)
      .map;
}

/// YAML on one line. It has no quotes, which no word of a `cfg` needs.
struct FlowStyle {
  std::string operator()(const Json::Map& map) const {
    std::vector<std::string> entries;
    for (const auto& [key, entry] : map) {
      entries.push_back(key + ": " + std::visit(*this, entry.value));
    }
    return formatted("{{{}}}", fmt::join(entries, ", "));
  }
  std::string operator()(const Json::List& list) const {
    std::vector<std::string> items;
    for (const Json& item : list) {
      items.push_back(std::visit(*this, item.value));
    }
    return formatted("[{}]", fmt::join(items, ", "));
  }
  std::string operator()(std::nullptr_t) const {
    return "null";
  }
  std::string operator()(const auto& scalar) const {
    return formatted("{}", scalar);
  }
};

} // namespace

Json to_json(const Config& cfg) {
  Entries entries;
  if (const NumberFormat& format = describe(cfg.format); format.is_float()) {
    entries.add("num_bits", format.name);
  } else {
    entries.add("num_bits", cfg.num_bits)
        .add_unless("levels", format.name, describe(Format::kInteger).name);
  }
  entries.add_unless("unsigned", cfg.is_unsigned, false)
      .add_unless("narrow_range", cfg.narrow_range, false)
      .add_unless("axis", cfg.axis, {});
  if (cfg.blocks) {
    entries.add("block_sizes", write(*cfg.blocks));
  }
  entries.add_type(cfg.dynamic)
      .add_unless("use_constant_amax", cfg.use_constant_amax, false)
      .add_if_set("constant_amax", cfg.constant_amax);
  if (cfg.calibrator.method != Calibrator::Method::kMax) {
    entries.add("calibrator", write(cfg.calibrator));
  }
  if (cfg.bias) {
    entries.add("bias", write(*cfg.bias));
  }
  if (cfg.rotate) {
    entries.add("rotate", write(*cfg.rotate));
  }
  entries.add_unless("balance", cfg.balance, false);
  if (cfg.qscheme) {
    entries.add("qscheme", kQSchemeNames[cfg.qscheme->symmetric])
        .add_if_set("quant_min", cfg.qscheme->quant_min)
        .add_if_set("quant_max", cfg.qscheme->quant_max)
        .add_unless("eps", cfg.qscheme->eps, QScheme().eps)
        .add_if_set("scale", cfg.qscheme->scale)
        .add_unless("zero_point", cfg.qscheme->zero_point, int64_t{0});
  }
  return entries.add_unless("keep_first", cfg.keep_first, int64_t{0})
      .add_unless("keep_last", cfg.keep_last, int64_t{0})
      .add_if_set("keep_bits", cfg.keep_bits)
      .add_unless("pass_through_bwd", cfg.pass_through_bwd, true)
      .map;
}

std::string to_yaml(const Config& cfg) {
  return std::visit(FlowStyle(), to_json(cfg).value);
}

} // namespace attnquant::detail
