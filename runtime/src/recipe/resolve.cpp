// libstdc++ recurses over the states of a regular expression.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
#define _GLIBCXX_REGEX_STATE_LIMIT 2000

#include "recipe/resolve.h"

#include "base/error.h"
#include "recipe/words.h"
#include "scheme/scheme.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <regex>

namespace attnquant {
namespace detail {
namespace {

constexpr size_t kMaxPatternLength = 512;
/// Each level multiplies the time by the length of a name.
constexpr int64_t kMaxLookAheadDepth = 2;

int64_t look_ahead_depth(std::string_view pattern) {
  // For each open group, how many look-aheads hold its content.
  std::vector<int64_t> open{0};
  int64_t deepest = 0;
  bool is_in_set = false;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view rest = pattern.substr(i);
    if (rest[0] == '\\') {
      i += rest.starts_with("\\c") ? 2 : 1;
    } else if (is_in_set) {
      // A name such as [:alpha:] does not end the set.
      if (rest.size() > 1 && rest[0] == '[' &&
          std::string_view(":.=").find(rest[1]) != std::string_view::npos) {
        i += std::min(rest.find(std::string{rest[1], ']'}, 2), rest.size()) + 1;
      }
      is_in_set = rest[0] != ']';
    } else if (rest[0] == '[') {
      is_in_set = true;
    } else if (rest[0] == '(') {
      open.push_back(
          open.back() + (rest.starts_with("(?=") || rest.starts_with("(?!")));
      deepest = std::max(deepest, open.back());
    } else if (rest[0] == ')' && open.size() > 1) {
      open.pop_back();
    }
  }
  return deepest;
}

std::regex compile(const std::string& pattern) {
  if (look_ahead_depth(pattern) > kMaxLookAheadDepth) {
    fail(
        "the regex '{}' nests look-aheads deeper than {}, which could take "
        "very long; use several rules",
        pattern,
        kMaxLookAheadDepth);
  }
  auto flags = std::regex::ECMAScript;
#ifdef __GLIBCXX__
  // Rules out exponential backtracking, and with it back-references.
  flags |= std::regex_constants::__polynomial;
#endif
  try {
    return std::regex(pattern, flags);
  } catch (const std::regex_error& error) {
    fail(
        "invalid regex '{}': {}{}",
        pattern,
        error.what(),
        pattern.starts_with('*') ? "; for a wildcard, use quantizer_name" : "");
  }
}

void validate_rule(const Rule& rule) {
  if (!rule.quantizer_name && !rule.regex && !rule.op && !rule.parent_class &&
      !rule.cached) {
    fail("a rule needs quantizer_name, regex, op, parent_class or cached");
  }
  if (rule.quantizer_name && rule.regex) {
    fail("give quantizer_name or regex, not both");
  }
  if (!rule.cfg && !rule.enable && !rule.preset && !rule.shared_scale) {
    fail("a rule needs cfg or enable, or else preset or shared_scale");
  }
  if (rule.preset) {
    if (rule.cfg || rule.enable) {
      fail("a rule with a preset takes no cfg or enable");
    }
    Recipe::preset(*rule.preset);
  }
  const auto& pattern = rule.regex ? rule.regex : rule.quantizer_name;
  if (pattern && pattern->size() > kMaxPatternLength) {
    fail("a pattern is longer than {} characters", kMaxPatternLength);
  }
  if (rule.regex) {
    compile(*rule.regex);
  }
  if (rule.cfg) {
    validate(*rule.cfg);
  }
}

/// "nn.Linear" and "LinearImpl" both name torch::nn::LinearImpl.
bool matches_class(std::string wanted, const std::string& actual) {
  for (size_t dot = 0; (dot = wanted.find('.')) != std::string::npos;) {
    wanted.replace(dot, 1, "::");
  }
  const std::string qualified = "::" + actual;
  const std::string plain = qualified.substr(0, qualified.find('<'));
  return qualified.ends_with("::" + wanted) || plain.ends_with("::" + wanted) ||
         plain.ends_with("::" + wanted + "Impl");
}

class Matcher {
 public:
  explicit Matcher(const Rule& rule) : rule_(rule) {
    if (rule.regex) {
      regex_ = compile(*rule.regex);
    }
  }

  bool operator()(const Target& target) const {
    const auto is_wanted = [&](const std::string& actual) {
      return matches_class(*rule_.parent_class, actual);
    };
    return (!rule_.quantizer_name ||
            matches_wildcard(*rule_.quantizer_name, target.name)) &&
           (!rule_.regex || std::regex_search(target.name, regex_)) &&
           (!rule_.op || rule_.op == target.op) &&
           (!rule_.cached || rule_.cached == target.is_cached) &&
           (!rule_.parent_class ||
            std::ranges::any_of(target.classes, is_wanted));
  }

  /// The rule's shared scale for a target that it matches.
  std::string label(
      const std::string& shared_scale, const Target& target) const {
    std::smatch match;
    return rule_.regex && std::regex_search(target.name, match, regex_)
               ? match.format(shared_scale)
               : shared_scale;
  }

 private:
  const Rule& rule_;
  std::regex regex_;
};

std::string rule_text(const Rule& rule) {
  std::vector<std::string> conditions;
  if (rule.quantizer_name) {
    conditions.push_back(*rule.quantizer_name);
  }
  if (rule.regex) {
    conditions.push_back("regex " + *rule.regex);
  }
  if (rule.op) {
    conditions.push_back(formatted("op {}", name_of(*rule.op, kOpNames)));
  }
  if (rule.parent_class) {
    conditions.push_back("class " + *rule.parent_class);
  }
  if (rule.cached) {
    conditions.emplace_back(*rule.cached ? "cached" : "not cached");
  }
  return formatted("{} ({})", fmt::join(conditions, ", "), rule.origin);
}

void apply_rule(const Rule& rule, Setting& setting) {
  setting.enable = rule.enable.value_or(true);
  if (rule.cfg) {
    setting.cfg = *rule.cfg;
  } else if (!setting.enable) {
    setting.cfg.rotate.reset();
    setting.cfg.balance = false; // It needs the rotation.
  }
  setting.rule = rule_text(rule);
  setting.note = rule.note;
}

/// Returns whether the rule reached the target.
bool apply_matching(
    const Rule& rule,
    const Matcher& matches,
    const Recipe& preset,
    const Target& target,
    Setting& setting) {
  if (!matches(target)) {
    return false;
  }
  bool reached = !rule.preset;
  for (const Rule& part : preset.rules()) {
    if (rule.preset && Matcher(part)(target)) {
      apply_rule(part, setting);
      setting.rule = formatted("{}: {}", rule_text(rule), *rule.preset);
      setting.note = rule.note;
      reached = true;
    }
  }
  if (rule.cfg || rule.enable) {
    apply_rule(rule, setting);
  }
  if (rule.shared_scale) {
    setting.shared_scale = matches.label(*rule.shared_scale, target);
  }
  return reached;
}

void apply_callbacks(
    const Recipe& recipe, const std::string& name, Setting& setting) {
  for (const Recipe::Callback& callback : recipe.callbacks()) {
    const Setting before = setting;
    callback(name, setting);
    if ((setting.enable != before.enable || setting.cfg != before.cfg) &&
        setting.rule == before.rule) {
      setting.rule = "callback";
    }
  }
  at_place(name, [&] { validate(setting.cfg); });
}

std::vector<Setting> apply_recipe(
    const Recipe& recipe, const std::vector<Target>& targets, bool warns) {
  Setting initial;
  if (recipe.default_config()) {
    initial = {true, *recipe.default_config(), "default"};
  }
  std::vector<Setting> settings(targets.size(), initial);

  std::vector<Rule> rules = recipe.rules();
  std::ranges::stable_sort(rules, {}, &Rule::priority);
  for (const Rule& rule : rules) {
    const Matcher matches(rule);
    const Recipe preset = rule.preset ? Recipe::preset(*rule.preset) : Recipe();
    bool used = false;
    for (size_t i = 0; i < targets.size(); ++i) {
      used |= apply_matching(rule, matches, preset, targets[i], settings[i]);
    }
    if (warns && !used && !rule.optional && rule.enable.value_or(true)) {
      warn(formatted("the rule {} matches no quantizer", rule_text(rule)));
    }
    if (warns && rule.cached && !rule.optional &&
        std::ranges::none_of(targets, &Target::is_cached)) {
      warn(formatted(
          "for the rule {}, no quantizer is known to be cached. One at the "
          "product counts only if the calibration loop decodes",
          rule_text(rule)));
    }
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    apply_callbacks(recipe, targets[i].name, settings[i]);
  }
  return settings;
}

} // namespace

bool matches_wildcard(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

bool awaits_scopes(const Recipe& recipe, const std::vector<Target>& targets) {
  const auto may_have_prefix = [&](const std::string& pattern) {
    for (size_t end = 1; end < pattern.size(); ++end) {
      if (std::ranges::any_of(targets, [&](const Target& target) {
            return matches_wildcard(pattern.substr(end), "." + target.name);
          })) {
        return true;
      }
    }
    return false;
  };
  return std::ranges::any_of(recipe.rules(), [&](const Rule& rule) {
    return rule.enable.value_or(true) &&
           std::ranges::none_of(targets, Matcher(rule)) &&
           (rule.regex || may_have_prefix(rule.quantizer_name.value_or("")));
  });
}

std::vector<Setting> settings_for(
    const Recipe& recipe, const std::vector<Target>& targets) {
  return apply_recipe(recipe, targets, /*warns=*/false);
}

std::vector<Setting> resolve(
    const Recipe& recipe, const std::vector<Target>& targets) {
  std::vector<Setting> settings = apply_recipe(recipe, targets, /*warns=*/true);
  if (std::ranges::none_of(settings, &Setting::enable)) {
    const Setting& last = settings.back();
    fail(
        "the recipe enables no quantizer. For example, {} {}",
        targets.back().name,
        last.rule.empty() ? "matches no rule" : "is left off by " + last.rule);
  }
  return settings;
}

} // namespace detail

Recipe& Recipe::set_default(Config cfg) {
  detail::at_place("the default", [&] { detail::validate(cfg); });
  default_ = std::move(cfg);
  return *this;
}

Recipe& Recipe::add(Rule rule) {
  if (rule.origin.empty()) {
    rule.origin = detail::formatted("rule {}", rules_.size() + 1);
  }
  detail::at_place(rule.origin, [&] { detail::validate_rule(rule); });
  rules_.push_back(std::move(rule));
  return *this;
}

Recipe& Recipe::adjust(Callback callback) {
  callbacks_.push_back(std::move(callback));
  return *this;
}

} // namespace attnquant
