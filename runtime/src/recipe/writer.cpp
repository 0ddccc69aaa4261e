// From settings to a recipe, and from a recipe to its file.
#include "recipe/writer.h"

#include "base/error.h"
#include "io/file.h"
#include "io/json.h"
#include "recipe/config_io.h"
#include "recipe/resolve.h"
#include "recipe/words.h"
#include "scheme/scheme.h"

#include <algorithm>
#include <map>

namespace attnquant {
namespace detail {
namespace {

/// The wildcard that matches only `text`.
std::string literal(std::string_view text) {
  std::string pattern;
  for (const char c : text) {
    const bool is_special = c == '*' || c == '?' || c == '[';
    pattern += is_special ? formatted("[{}]", c) : std::string(1, c);
  }
  return pattern;
}

bool is_idle(const Setting& setting) {
  return !setting.enable && !Scheme(setting.cfg).leaves_rotated;
}

bool act_alike(const Setting& a, const Setting& b) {
  return a.note == b.note &&
         (is_idle(a) ? is_idle(b)
                     : a.enable == b.enable && a.cfg == b.cfg &&
                           a.shared_scale == b.shared_scale);
}

const Setting& most_common(const std::vector<const Setting*>& settings) {
  return **std::ranges::max_element(settings, {}, [&](const Setting* one) {
    return std::ranges::count_if(settings, [&](const Setting* other) {
      return act_alike(*one, *other);
    });
  });
}

std::string write_rule(const Rule& rule) {
  std::string text;
  const auto add = [&](std::string_view key, const auto& value) {
    text += formatted("  {} {}: {}\n", text.empty() ? '-' : ' ', key, value);
  };
  const auto add_text = [&](std::string_view key,
                            const std::optional<std::string>& value) {
    if (value) {
      add(key, Json(*value).dump());
    }
  };
  add_text("quantizer_name", rule.quantizer_name);
  add_text("regex", rule.regex);
  if (rule.op) {
    add("op", name_of(*rule.op, kOpNames));
  }
  add_text("parent_class", rule.parent_class);
  if (rule.cached) {
    add("cached", *rule.cached);
  }
  add_text("preset", rule.preset);
  if (rule.cfg) {
    add("cfg", to_yaml(*rule.cfg));
  }
  if (rule.enable) {
    add("enable", *rule.enable);
  }
  add_text("shared_scale", rule.shared_scale);
  if (rule.optional) {
    add("optional", true);
  }
  if (rule.priority != 0) {
    add("priority", rule.priority);
  }
  if (!rule.note.empty()) {
    add_text("note", rule.note);
  }
  return text;
}

} // namespace

Recipe recipe_of(const std::vector<std::pair<std::string, Setting>>& settings) {
  Recipe recipe;
  std::vector<Setting> reached(settings.size());
  const auto add = [&](const std::string& pattern, const Setting& setting) {
    Rule rule{.quantizer_name = pattern, .note = setting.note};
    if (!is_idle(setting)) {
      rule.cfg = setting.cfg;
    }
    if (!setting.enable) {
      rule.enable = false;
    }
    bool changes = false;
    std::vector<size_t> matched;
    for (size_t i = 0; i < settings.size(); ++i) {
      if (matches_wildcard(pattern, settings[i].first)) {
        matched.push_back(i);
        changes |= !act_alike(reached[i], setting);
        if (reached[i].shared_scale != setting.shared_scale) {
          rule.shared_scale = setting.shared_scale;
        }
      }
    }
    if (!changes) {
      return;
    }
    for (const size_t i : matched) {
      reached[i] = setting;
    }
    recipe.add(std::move(rule));
  };

  // A short name's wildcard also matches longer ones, so it comes first.
  std::map<std::pair<size_t, std::string>, std::vector<const Setting*>> members;
  for (const auto& [name, setting] : settings) {
    const std::string member = name.substr(name.rfind('.') + 1);
    members[{member.size(), member}].push_back(&setting);
  }
  for (const auto& [member, alike] : members) {
    if (alike.size() > 1) {
      add("*" + literal(member.second), most_common(alike));
    }
  }
  for (size_t i = 0; i < settings.size(); ++i) {
    if (!act_alike(reached[i], settings[i].second)) {
      add(literal(settings[i].first), settings[i].second);
    }
  }
  return recipe;
}

} // namespace detail

std::string Recipe::to_yaml() const {
  if (!callbacks_.empty()) {
    detail::fail(
        "a recipe with a callback, from 'adjust' or 'algorithm: mse', cannot "
        "be written; use rules, or keep its effect with save_state");
  }
  std::string rules;
  if (default_) {
    Rule lowest{.quantizer_name = "*", .cfg = default_};
    for (const Rule& rule : rules_) {
      lowest.priority = std::min(lowest.priority, rule.priority);
    }
    rules = detail::write_rule(lowest);
  }
  for (const Rule& rule : rules_) {
    rules += detail::write_rule(rule);
  }
  return "version: 1\nquant_cfg:" + (rules.empty() ? " []\n" : "\n" + rules);
}

void Recipe::save(const std::filesystem::path& path) const {
  detail::write_file(path, to_yaml());
}

} // namespace attnquant
