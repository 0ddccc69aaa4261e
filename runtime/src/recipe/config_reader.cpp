#include "recipe/config_io.h"

#include "base/error.h"
#include "recipe/words.h"
#include "scheme/scheme.h"

#include <algorithm>
#include <span>

namespace attnquant::detail {
namespace {

using Kind = Node::Kind;

/// `levels` chooses among the formats before it, and `num_bits` among the rest.
constexpr size_t kFirstFloat =
    std::ranges::find_if(kFormats, &NumberFormat::is_float) - kFormats.begin();

bool is_dynamic(const Node& map) {
  const Node* type = map.given("type");
  return type && type->choice(kTypeNames) == 1;
}

/// A float format is "e4m3" or [4, 3].
template <typename Row>
auto read_float_format(Node node, std::span<const Row> table) {
  // Between braces, YAML cuts Python's "(4, 3)" at the comma.
  if (node.scalar.starts_with('(')) {
    node.reject_value("a format such as e4m3 or [4, 3]; YAML has no tuples");
  }
  if (node.kind == Kind::kList && node.children.size() == 2) {
    node.kind = Kind::kScalar;
    node.scalar = formatted(
        "e{}m{}", node.children[0].integer(), node.children[1].integer());
  }
  std::vector<std::string_view> names;
  std::ranges::transform(table, std::back_inserter(names), &Row::name);
  return table[node.choice(names)].id;
}

bool starts_as_number(std::string_view text) {
  return text.find_first_of("+-0123456789") == 0;
}

void read_num_bits(const Node& node, Config& cfg) {
  if (starts_as_number(node.scalar)) {
    cfg.num_bits = node.integer();
    return;
  }
  if (node.scalar.starts_with("int") || node.scalar.starts_with("fp")) {
    node.reject_value("an integer such as 8, or a float format such as e4m3");
  }
  cfg.format =
      read_float_format(node, std::span(kFormats).subspan(kFirstFloat));
}

void read_levels(const Node& node, Config& cfg) {
  if (cfg.format != Format::kInteger) {
    node.reject("'levels' needs an integer num_bits");
  }
  std::vector<std::string_view> names;
  std::ranges::transform(
      std::span(kFormats).first(kFirstFloat),
      std::back_inserter(names),
      &NumberFormat::name);
  cfg.format = kFormats[node.choice(names)].id;
}

std::vector<int64_t> read_axes(const Node& node) {
  if (node.kind != Kind::kList) {
    return {node.integer()};
  }
  std::vector<int64_t> axes;
  for (const Node& item : node.items()) {
    axes.push_back(item.integer());
  }
  return axes;
}

/// `block_sizes` and `bias` mix axes with options. Returns the axes' entries.
std::vector<Node> split_axes(
    Node map, std::initializer_list<std::string_view> options) {
  const auto is_axis = [](const Node& e) { return starts_as_number(e.key); };
  std::vector<Node> axes;
  std::ranges::copy_if(map.entries(), std::back_inserter(axes), is_axis);
  std::erase_if(map.children, is_axis);
  map.allow_keys(options);
  return axes;
}

/// Refuses an option of ModelOpt that attnquant lacks, unless it is unused.
void refuse(const Node& map, std::string_view key, bool used) {
  if (used) {
    map.at(key).reject(
        formatted("this setting of '{}' is not supported; remove it", key));
  }
}

bool flag(const Node& map, std::string_view key, bool absent) {
  map.read(key, absent, &Node::boolean);
  return absent;
}

Blocks read_blocks(const Node& node) {
  Blocks blocks{.dynamic = is_dynamic(node)};
  for (const Node& axis : split_axes(
           node,
           {"type",
            "scale_bits",
            "signed_scale",
            "scale_block_sizes",
            "four_over_six"})) {
    if (!axis.is_null() && axis.integer() < 1) {
      axis.reject_value("a positive block size, or null for the whole axis");
    }
    blocks.sizes[axis.key_as_integer()] =
        axis.is_null() ? kWholeAxis : axis.integer();
  }
  node.read("signed_scale", blocks.signed_scale, &Node::boolean);
  refuse(node, "scale_block_sizes", node.given("scale_block_sizes"));
  if (flag(node, "four_over_six", false)) {
    node.at("four_over_six")
        .reject(
            "attnquant lacks the algorithm 'four_over_six', so it is not "
            "supported");
  }
  if (const Node* bits = node.given("scale_bits")) {
    blocks.scale_format = read_float_format<ScaleType>(*bits, kScaleTypes);
  }
  return blocks;
}

Bias read_bias(const Node& node) {
  Bias bias{.axes = {}, .dynamic = is_dynamic(node)};
  for (const Node& axis : split_axes(node, {"type", "method"})) {
    if (!axis.is_null()) {
      axis.reject_value("null");
    }
    bias.axes.push_back(axis.key_as_integer());
  }
  if (const Node* method = node.given("method")) {
    bias.method = static_cast<Bias::Method>(method->choice(kBiasMethodNames));
  }
  return bias;
}

std::optional<Rotation> read_rotation(const Node& node) {
  if (node.kind != Kind::kMap) {
    return node.boolean() ? std::optional(Rotation{}) : std::nullopt;
  }
  // The transform is always computed in float32, whatever rotate_fp32 says.
  node.allow_keys({"enable", "mode", "rotate_fp32", "block_size", "unpaired"});
  Rotation rotation;
  node.read("block_size", rotation.block_size, &Node::integer);
  node.read("unpaired", rotation.unpaired, &Node::boolean);
  if (const Node* mode = node.given("mode")) {
    rotation.rotate_back = mode->choice(kRotateModeNames) == 1;
  }
  if (!node.find("enable")) {
    warn(node.place() + ": 'rotate' is off, since it lacks 'enable: true'");
  }
  return flag(node, "enable", false) ? std::optional(rotation) : std::nullopt;
}

std::optional<QScheme> read_qscheme(const Node& cfg) {
  const Node* name = cfg.given("qscheme");
  if (!name) {
    for (auto key : {"quant_min", "quant_max", "eps", "scale", "zero_point"}) {
      if (const Node* node = cfg.given(key)) {
        node->reject(
            formatted("'{}' needs 'qscheme: affine' or 'symmetric'", key));
      }
    }
    return std::nullopt;
  }
  if (name->text().starts_with("per_channel_")) {
    name->reject_value("'affine' or 'symmetric', with 'axis' for the channels");
  }
  QScheme scheme{.symmetric = name->choice(kQSchemeNames) % 2 == 1};
  cfg.read("quant_min", scheme.quant_min, &Node::integer);
  cfg.read("quant_max", scheme.quant_max, &Node::integer);
  cfg.read("eps", scheme.eps, &Node::number);
  cfg.read("scale", scheme.scale, &Node::number);
  cfg.read("zero_point", scheme.zero_point, &Node::integer);
  return scheme;
}

Calibrator read_calibrator(const Node& node) {
  using enum Calibrator::Method;
  const bool has_options = node.kind == Kind::kMap;
  const size_t index =
      (has_options ? node.at("method") : node).choice(kCalibratorNames);
  Calibrator c{
      .method = kCalibratorNames[index] == "histogram"
                    ? kPercentile
                    : static_cast<Calibrator::Method>(index)};
  if (!has_options) {
    return c;
  }
  switch (c.method) {
    case kMax:
    case kMinMax:
      node.allow_keys({"method"});
      break;
    case kMovingAverage:
      node.allow_keys({"method", "averaging_constant"});
      node.read("averaging_constant", c.averaging_constant, &Node::number);
      break;
    case kPercentile:
      node.allow_keys({"method", "percentile"});
      node.read("percentile", c.percentile, &Node::number);
      break;
    case kEntropy:
    case kMse:
      node.allow_keys({"method", "stride"});
      node.read("stride", c.stride, &Node::integer);
      break;
    case kMseSearch:
      return read_mse_search(node);
  }
  return c;
}

} // namespace

Calibrator read_mse_search(const Node& node) {
  node.allow_keys(
      {"method", "start_multiplier", "stop_multiplier", "step_size"});
  Calibrator c{.method = Calibrator::Method::kMseSearch};
  node.read("start_multiplier", c.start_multiplier, &Node::number);
  node.read("stop_multiplier", c.stop_multiplier, &Node::number);
  node.read("step_size", c.step_size, &Node::number);
  return c;
}

Config read_config(const Node& node) {
  if (node.kind == Kind::kList) {
    node.reject("a list of configurations chains quantizers; give only one");
  }
  if (const Node* backend = node.given("backend")) {
    backend->reject(formatted(
        "attnquant lacks the backend '{}', so its formats are not supported",
        backend->text()));
  }
  Config cfg;
  if (const Node* value = node.given("num_bits")) {
    read_num_bits(*value, cfg);
  }
  node.allow_keys(
      {"enable",
       "num_bits",
       "levels",
       "unsigned",
       "narrow_range",
       "axis",
       "block_sizes",
       "type",
       "use_constant_amax",
       "constant_amax",
       "calibrator",
       "bias",
       "rotate",
       "keep_first",
       "keep_last",
       "keep_bits",
       "balance",
       "qscheme",
       "quant_min",
       "quant_max",
       "eps",
       "scale",
       "zero_point",
       "pass_through_bwd",
       "fake_quant",
       "learn_amax",
       "backend",
       "backend_extra_args",
       "effective_bits",
       "trt_high_precision_dtype"});
  refuse(node, "fake_quant", !flag(node, "fake_quant", true));
  refuse(node, "learn_amax", flag(node, "learn_amax", false));

  cfg.dynamic = is_dynamic(node);
  cfg.qscheme = read_qscheme(node);
  node.read("unsigned", cfg.is_unsigned, &Node::boolean);
  node.read("narrow_range", cfg.narrow_range, &Node::boolean);
  node.read("use_constant_amax", cfg.use_constant_amax, &Node::boolean);
  node.read("constant_amax", cfg.constant_amax, &Node::number);
  node.read("pass_through_bwd", cfg.pass_through_bwd, &Node::boolean);
  node.read("keep_first", cfg.keep_first, &Node::integer);
  node.read("keep_last", cfg.keep_last, &Node::integer);
  node.read("keep_bits", cfg.keep_bits, &Node::integer);
  node.read("balance", cfg.balance, &Node::boolean);
  if (const Node* value = node.given("levels")) {
    read_levels(*value, cfg);
  }
  if (const Node* value = node.given("axis")) {
    cfg.axis = read_axes(*value);
  }
  if (const Node* value = node.given("block_sizes")) {
    cfg.blocks = read_blocks(*value);
  }
  if (const Node* value = node.given("calibrator")) {
    cfg.calibrator = read_calibrator(*value);
  }
  if (const Node* value = node.given("bias")) {
    cfg.bias = read_bias(*value);
  }
  if (const Node* value = node.given("rotate")) {
    cfg.rotate = read_rotation(*value);
  }
  at_place(node.place(), [&] { validate(cfg); });
  return cfg;
}

} // namespace attnquant::detail
