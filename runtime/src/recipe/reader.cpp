// Recipe files: ModelOpt's list form and its older map form.
#include <attnquant/recipe.h>

#include "base/error.h"
#include "recipe/config_io.h"
#include "recipe/imports.h"
#include "recipe/words.h"

#include <algorithm>

namespace attnquant {
namespace detail {
namespace {

using Kind = Node::Kind;

/// ModelOpt's options for how to run an algorithm, not for what it computes.
constexpr std::string_view kRunningOptions[] = {
    "layerwise", "distributed_sync", "skip_forward_without_activation_calib"};

[[noreturn]] void reject_algorithm(const Node& node, std::string_view name) {
  node.reject(formatted(
      "attnquant lacks the algorithm '{}'. It has 'max' and 'mse'; to "
      "calibrate "
      "otherwise, set 'calibrator' in a rule's cfg",
      name));
}

Recipe::Callback search_weight_ranges(const Node& algorithm) {
  const Calibrator search =
      algorithm.kind == Kind::kMap
          ? read_mse_search(algorithm)
          : Calibrator{.method = Calibrator::Method::kMseSearch};
  return [search](const std::string& name, Setting& setting) {
    if (setting.enable && name.ends_with(".weight_quantizer") &&
        !setting.cfg.qscheme &&
        setting.cfg.calibrator.method == Calibrator::Method::kMax) {
      setting.cfg.calibrator = search;
      setting.rule += ", algorithm mse";
    }
  };
}

/// Without the options that change nothing here.
Node essence_of(Node algorithm) {
  if (const Node* sweep = algorithm.given("fp8_scale_sweep");
      sweep && sweep->boolean()) {
    reject_algorithm(*sweep, "mse with fp8_scale_sweep");
  }
  std::erase_if(algorithm.children, [](const Node& option) {
    return option.key == "fp8_scale_sweep" ||
           std::ranges::count(kRunningOptions, option.key) > 0;
  });
  return algorithm;
}

void read_algorithm(const Node& node, Recipe& recipe) {
  if (node.kind == Kind::kList) {
    for (const Node& step : node.items()) {
      read_algorithm(step, recipe);
    }
    return;
  }
  constexpr std::string_view kAlgorithms[] = {"max", "mse"};
  const Node& method = node.kind == Kind::kMap ? node.at("method") : node;
  if (method.is_null()) {
    return;
  }
  size_t algorithm = 0;
  try {
    algorithm = method.choice(kAlgorithms);
  } catch (const std::exception&) {
    reject_algorithm(method, method.text());
  }
  const Node essence = node.kind == Kind::kMap ? essence_of(node) : node;
  if (algorithm == 1) {
    recipe.adjust(search_weight_ranges(essence));
    warn(
        method.place() +
        ": as in ModelOpt, the algorithm 'mse' leaves q, k and v at their "
        "maximum; to search, set 'calibrator: mse_search' in a rule's cfg");
    return;
  }
  for (const Node& option : essence.children) {
    if (option.key != "method") {
      warn(option.place() + ": the algorithm 'max' ignores this option");
    }
  }
}

Rule read_rule(const Node& node) {
  node.allow_keys(
      {"quantizer_name",
       "regex",
       "op",
       "parent_class",
       "cfg",
       "enable",
       "priority",
       "note",
       "preset",
       "shared_scale",
       "optional",
       "cached"});
  Rule rule{.origin = node.place()};
  node.read("quantizer_name", rule.quantizer_name, &Node::text);
  node.read("regex", rule.regex, &Node::text);
  node.read("parent_class", rule.parent_class, &Node::text);
  node.read("cached", rule.cached, &Node::boolean);
  node.read("enable", rule.enable, &Node::boolean);
  node.read("priority", rule.priority, &Node::integer);
  node.read("note", rule.note, &Node::text);
  node.read("preset", rule.preset, &Node::text);
  node.read("shared_scale", rule.shared_scale, &Node::text);
  node.read("optional", rule.optional, &Node::boolean);
  if (const Node* op = node.given("op")) {
    rule.op = static_cast<Op>(op->choice(kOpNames));
  }
  if (const Node* cfg = node.given("cfg")) {
    const Config config = read_config(*cfg);
    if (!cfg->children.empty()) {
      rule.cfg = config;
    } else if (rule.enable != false) {
      cfg->reject("'cfg' is empty; give at least num_bits");
    }
    const Node* inner = cfg->find("enable");
    if (inner && !inner->boolean() && !rule.enable) {
      warn(inner->place() + ": 'enable' has no effect inside 'cfg'");
    }
  }
  return rule;
}

/// The older form: "pattern: attributes", or "nn.Class: {pattern: attributes}".
void add_old_rule(
    Recipe& recipe,
    const Node& node,
    const std::optional<std::string>& parent_class) {
  if (!parent_class && node.key.starts_with("nn.")) {
    for (const Node& entry : node.entries()) {
      add_old_rule(recipe, entry, node.key);
    }
    return;
  }
  Rule rule{
      .quantizer_name = node.key == "default" ? "*" : node.key,
      .parent_class = parent_class,
      .origin = node.place()};
  const Config cfg = read_config(node);
  if (const Node* enable = node.find("enable")) {
    rule.enable = enable->boolean();
  }
  if (node.children.size() > (rule.enable ? 1 : 0)) {
    rule.cfg = cfg;
  }
  recipe.add(std::move(rule));
}

/// ModelOpt also takes an entry of the older form as an item of the list.
bool is_old_item(const Node& item) {
  if (item.kind != Kind::kMap || item.children.size() != 1) {
    return false;
  }
  const Node& only = item.children[0];
  return only.kind == Kind::kMap && only.key != "cfg";
}

Recipe read_recipe(const Node& root) {
  if (root.kind != Kind::kMap) {
    root.reject_value("a recipe: a map with the key 'quant_cfg'");
  }
  if (const Node* version = root.find("version");
      version && version->integer() != 1) {
    version->reject_value("1 for this release of attnquant");
  }
  if (const Node* search = root.find("auto_quantize")) {
    search->reject(
        "attnquant lacks the algorithm 'auto_quantize'. For keys and values, "
        "search_recipe does its job");
  }
  // ModelOpt's recipe files put the configuration under 'quantize'.
  const Node* body = root.find("quantize");
  if (body) {
    root.allow_keys({"version", "metadata", "quantize"});
    body->allow_keys({"algorithm", "quant_cfg"});
  } else {
    root.allow_keys({"version", "metadata", "algorithm", "quant_cfg"});
    body = &root;
  }
  Recipe recipe;
  if (const Node* algorithm = body->find("algorithm")) {
    read_algorithm(*algorithm, recipe);
  }
  const Node& rules = body->at("quant_cfg");
  for (const Node& node :
       rules.kind == Kind::kMap ? rules.entries() : rules.items()) {
    if (rules.kind == Kind::kMap) {
      add_old_rule(recipe, node, std::nullopt);
    } else if (is_old_item(node)) {
      add_old_rule(recipe, node.children[0], std::nullopt);
    } else {
      recipe.add(read_rule(node));
    }
  }
  return recipe;
}

} // namespace
} // namespace detail

Recipe Recipe::load(const std::filesystem::path& path) {
  return detail::read_recipe(detail::load_composed(path, std::nullopt));
}

Recipe Recipe::load(
    const std::filesystem::path& path,
    const std::filesystem::path& import_folder) {
  return detail::read_recipe(detail::load_composed(path, import_folder));
}

Recipe Recipe::parse(std::string_view text) {
  return detail::read_recipe(detail::parse_composed(text));
}

} // namespace attnquant
