#include <attnquant/report.h>

#include "base/format.h"
#include "base/text_table.h"
#include "model/collection.h"
#include "recipe/setting_text.h"
#include "recipe/words.h"
#include "scheme/scheme.h"

#include <map>

namespace attnquant {
namespace detail {
namespace {

std::string calibrator_of(const State& state) {
  const Config& cfg = state.setting.cfg;
  const Scheme scheme(cfg);
  if (scheme.has_derived_scale) {
    return "input x weight";
  }
  if (!scheme.calibrates_range) {
    return scheme.has_fixed_range ? "constant" : "dynamic";
  }
  auto method = cfg.calibrator.method;
  if (cfg.qscheme && method == Calibrator::Method::kMax) {
    method = Calibrator::Method::kMinMax;
  }
  std::string text(name_of(method, kCalibratorNames));
  if (method == Calibrator::Method::kPercentile) {
    text += formatted(" {}", cfg.calibrator.percentile);
  }
  if (state.is_fixed) {
    return text + ", fixed";
  }
  return state.mode == Mode::kTraining ? text + ", observing" : text;
}

std::string amax_of(const State& state) {
  const at::Tensor amax = state.codec ? state.codec->amax() : at::Tensor();
  if (!amax.defined() || amax.is_meta()) {
    return "-";
  }
  const float largest = amax.max().item<float>();
  if (amax.numel() == 1) {
    return formatted("{:.6g}", largest);
  }
  return formatted(
      "{:.4g}..{:.4g} ({})", amax.min().item<float>(), largest, amax.numel());
}

/// The one that matches the bracket at `close`, or npos. Both a regex and a
/// path may hold others.
size_t opening_bracket(const std::string& text, size_t close) {
  int64_t depth = 0;
  for (size_t i = close; i < text.size(); --i) {
    depth += int{text[i] == ')'} - int{text[i] == '('};
    if (depth == 0) {
      return i;
    }
  }
  return std::string::npos;
}

/// Names each recipe file briefly in its rules, and in full once.
class RecipeFiles {
 public:
  /// `rule` is "<conditions> (<path>:<line>)", and perhaps a preset's name.
  /// A state file keeps only this text, so the path has to be found in it.
  std::string shorten(const std::string& rule) {
    const size_t close = rule.rfind(')');
    const size_t open = opening_bracket(rule, close);
    const size_t slash = rule.rfind('/');
    const size_t colon = rule.rfind(':', close);
    if (slash == std::string::npos || colon == std::string::npos ||
        open > slash || slash > colon) {
      return rule;
    }
    const std::string path = rule.substr(open + 1, colon - open - 1);
    const std::string name = rule.substr(slash + 1, colon - slash - 1);
    // A second file of the same name keeps its path.
    return paths_.emplace(name, path).first->second == path
               ? rule.substr(0, open + 1) + rule.substr(slash + 1)
               : rule;
  }

  std::string legend() const {
    std::string text;
    for (const auto& [name, path] : paths_) {
      text += printable(formatted("{} is {}", name, path)) + '\n';
    }
    return text;
  }

 private:
  std::map<std::string, std::string> paths_;
};

TableRow summary_row(const Member& member, RecipeFiles& files) {
  const State state = member.quantizer->state();
  const Setting& setting = state.setting;
  return {
      member.target.name,
      format_of(setting),
      setting.enable ? granularity_of(setting.cfg) : "-",
      setting.enable ? calibrator_of(state) : "-",
      amax_of(state),
      member.is_packed()     ? "packed"
      : member.is_at_cache() ? "cache"
                             : "-",
      setting.enable && !setting.shared_scale.empty() ? setting.shared_scale
                                                      : "-",
      member.source.empty() ? "-" : member.source,
      setting.rule.empty() ? "-" : files.shorten(setting.rule),
      setting.note};
}

} // namespace
} // namespace detail

std::string summary(ModelRef model) {
  using namespace detail;
  RecipeFiles files;
  std::vector<TableRow> rows;
  size_t enabled = 0;
  for (const Member& member : ModelAccess::members(model)) {
    rows.push_back(summary_row(member, files));
    enabled += member.quantizer->handle().is_enabled();
  }
  const std::vector<Column> columns{
      {"quantizer"},
      {"format"},
      {"granularity"},
      {"calibrator"},
      {"amax"},
      {"placement", Column::kOptional},
      {"shared scale", Column::kOptional},
      {"source", Column::kOptional},
      {"rule"},
      {"note"}};
  return text_table(columns, rows) + files.legend() +
         formatted("{} of {} quantizers enabled\n", enabled, rows.size());
}

} // namespace attnquant
