#include "recipe/config_io.h"

#include "base/format.h"
#include "recipe/words.h"
#include "scheme/formats.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace attnquant::detail {
namespace {

enum class Syntax { kJson, kYaml };

/// A map on one line.
class Map {
 public:
  explicit Map(Syntax syntax) : syntax_(syntax) {}

  template <typename Key, typename Value>
  Map& add(const Key& key, const Value& value) {
    entries_.push_back(formatted("{}: {}", word(formatted("{}", key)), value));
    return *this;
  }
  Map& add_word(const char* key, std::string_view value) {
    return add(key, word(value));
  }
  template <typename Value>
  Map& add_if_set(const char* key, const std::optional<Value>& value) {
    return value ? add(key, *value) : *this;
  }
  template <typename Value>
  Map& add_unless(const char* key, const Value& value, const Value& usual) {
    return value == usual ? *this : add(key, value);
  }
  Map& add_type(bool dynamic) {
    return dynamic ? add_word("type", kTypeNames[dynamic]) : *this;
  }
  std::string str() const {
    return formatted("{{{}}}", fmt::join(entries_, ", "));
  }

 private:
  std::string word(std::string_view text) const {
    return syntax_ == Syntax::kJson ? json_string(text) : std::string(text);
  }

  Syntax syntax_;
  std::vector<std::string> entries_;
};

std::string write(const Calibrator& c, Map map) {
  using enum Calibrator::Method;
  map.add_word("method", name_of(c.method, kCalibratorNames));
  if (c.method == kMovingAverage) {
    map.add("averaging_constant", c.averaging_constant);
  } else if (c.method == kPercentile) {
    map.add("percentile", c.percentile);
  } else if (c.method == kEntropy || c.method == kMse) {
    map.add("stride", c.stride);
  } else if (c.method == kMseSearch) {
    map.add("start_multiplier", c.start_multiplier)
        .add("stop_multiplier", c.stop_multiplier)
        .add("step_size", c.step_size);
  }
  return map.str();
}

std::string write(const Blocks& blocks, Map map) {
  for (const auto& [axis, size] : blocks.sizes) {
    map.add(axis, size == kWholeAxis ? "null" : std::to_string(size));
  }
  map.add_type(blocks.dynamic);
  if (blocks.scale_format != ScaleFormat::kFloat32) {
    map.add_word("scale_bits", describe(blocks.scale_format).name);
  }
  return map.add_unless("signed_scale", blocks.signed_scale, false).str();
}

std::string write(const Bias& bias, Map map) {
  for (auto axis = bias.axes.begin(); axis != bias.axes.end(); ++axis) {
    if (std::find(bias.axes.begin(), axis, *axis) == axis) {
      map.add(*axis, "null");
    }
  }
  if (bias.method != Bias::Method::kMean) {
    map.add_word("method", name_of(bias.method, kBiasMethodNames));
  }
  return map.add_type(bias.dynamic).str();
}

std::string write(const Rotation& rotation, Map map) {
  return map.add("enable", true)
      .add_word("mode", kRotateModeNames[rotation.rotate_back])
      .add_if_set("block_size", rotation.block_size)
      .add_unless("unpaired", rotation.unpaired, false)
      .str();
}

std::string write(const Config& cfg, Syntax syntax) {
  const Map empty(syntax);
  Map map = empty;
  if (cfg.format == Format::kInteger) {
    map.add("num_bits", cfg.num_bits);
  } else {
    map.add_word("num_bits", describe(cfg.format).name);
  }
  map.add_unless("unsigned", cfg.is_unsigned, false)
      .add_unless("narrow_range", cfg.narrow_range, false);
  if (!cfg.axis.empty()) {
    map.add("axis", formatted("[{}]", fmt::join(cfg.axis, ", ")));
  }
  if (cfg.blocks) {
    map.add("block_sizes", write(*cfg.blocks, empty));
  }
  map.add_type(cfg.dynamic)
      .add_unless("use_constant_amax", cfg.use_constant_amax, false)
      .add_if_set("constant_amax", cfg.constant_amax);
  if (cfg.calibrator.method != Calibrator::Method::kMax) {
    map.add("calibrator", write(cfg.calibrator, empty));
  }
  if (cfg.bias) {
    map.add("bias", write(*cfg.bias, empty));
  }
  if (cfg.rotate) {
    map.add("rotate", write(*cfg.rotate, empty));
  }
  if (cfg.qscheme) {
    map.add_word("qscheme", kQSchemeNames[cfg.qscheme->symmetric])
        .add_if_set("quant_min", cfg.qscheme->quant_min)
        .add_if_set("quant_max", cfg.qscheme->quant_max)
        .add_unless("eps", cfg.qscheme->eps, QScheme().eps)
        .add_if_set("scale", cfg.qscheme->scale)
        .add_unless("zero_point", cfg.qscheme->zero_point, int64_t{0});
  }
  return map.add_unless("keep_first", cfg.keep_first, int64_t{0})
      .add_unless("keep_last", cfg.keep_last, int64_t{0})
      .add_unless("pass_through_bwd", cfg.pass_through_bwd, true)
      .str();
}

} // namespace

std::string to_json(const Config& cfg) {
  return write(cfg, Syntax::kJson);
}

std::string to_yaml(const Config& cfg) {
  return write(cfg, Syntax::kYaml);
}

} // namespace attnquant::detail
