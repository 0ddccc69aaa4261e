#include <attnquant/report.h>

#include "collection.h"
#include "recipe/config_traits.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace attnquant {
namespace detail {
namespace {

using Row = std::array<std::string, 9>;

/// Placement and shared scale, which are left out where no row has one.
constexpr size_t kOptionalColumns[] = {5, 6};

std::string element_format(const Config& cfg) {
  const std::string_view name = name_of(cfg.format, kFormatNames);
  if (scale_format(cfg) == ScaleFormat::kE4M3) {
    return "nvfp4";
  }
  const char* prefix = scale_format(cfg) == ScaleFormat::kE8M0 ? "mx" : "";
  if (cfg.format != Format::kInteger) {
    const kernels::Grid grid = grid_of(cfg);
    const int bits = 1 + (name[1] - '0') + grid.mantissa_bits;
    return fmt::format("{}fp{} {}", prefix, bits, name);
  }
  return fmt::format(
      "{}{}int{}{}",
      prefix,
      integer_range(cfg).lo >= 0 ? "u" : "",
      cfg.num_bits,
      cfg.narrow_range ? " narrow" : "");
}

std::string format_of(const Setting& setting) {
  const Config& cfg = setting.cfg;
  std::string text = setting.enable ? element_format(cfg) : "off";
  if (setting.enable && cfg.qscheme) {
    text += cfg.qscheme->symmetric ? " symmetric" : " affine";
  }
  if (setting.enable && cfg.bias) {
    text += ", bias";
  }
  if (cfg.rotate) {
    text += cfg.rotate->rotate_back ? ", rotated and back" : ", rotated";
  }
  return text;
}

std::string granularity_of(const Config& cfg) {
  if (has_derived_scale(cfg)) {
    return "as weight";
  }
  if (!cfg.blocks) {
    return cfg.axis.empty() || has_fixed_range(cfg)
               ? "tensor"
               : fmt::format("axis {}", fmt::join(cfg.axis, ","));
  }
  std::vector<std::string> parts;
  for (const auto& [axis, size] : cfg.blocks->sizes) {
    if (axis == -1 && cfg.blocks->sizes.size() == 1) {
      return size == kWholeAxis ? "token" : fmt::format("block {}", size);
    }
    parts.push_back(
        size == kWholeAxis ? fmt::format("{}:all", axis)
                           : fmt::format("{}:{}", axis, size));
  }
  return fmt::format("block {}", fmt::join(parts, ","));
}

std::string calibrator_of(const State& state) {
  const Config& cfg = state.setting.cfg;
  if (has_derived_scale(cfg)) {
    return "input x weight";
  }
  if (!calibrates_range(cfg)) {
    return has_fixed_range(cfg) ? "constant" : "dynamic";
  }
  auto method = cfg.calibrator.method;
  if (cfg.qscheme && method == Calibrator::Method::kMax) {
    method = Calibrator::Method::kMinMax;
  }
  std::string text(name_of(method, kCalibratorNames));
  if (method == Calibrator::Method::kPercentile) {
    text += fmt::format(" {}", cfg.calibrator.percentile);
  }
  if (state.is_fixed) {
    return text + ", fixed";
  }
  return state.mode == Mode::kTraining ? text + ", observing" : text;
}

std::string amax_of(const State& state) {
  const at::Tensor amax = state.parameters.amax();
  if (!amax.defined() || amax.is_meta()) {
    return "-";
  }
  const float largest = amax.max().item<float>();
  if (amax.numel() == 1) {
    return fmt::format("{:.6g}", largest);
  }
  return fmt::format(
      "{:.4g}..{:.4g} ({})", amax.min().item<float>(), largest, amax.numel());
}

Row row_of(const Member& member) {
  const State state = member.quantizer->state();
  const Setting& setting = state.setting;
  Row row{
      member.target.name,
      format_of(setting),
      setting.enable ? granularity_of(setting.cfg) : "-",
      setting.enable ? calibrator_of(state) : "-",
      amax_of(state),
      member.quantizer->site().placement == Placement::kCache ? "cache" : "-",
      setting.enable && !setting.shared_scale.empty() ? setting.shared_scale
                                                      : "-",
      setting.rule.empty() ? "-" : setting.rule,
      setting.note};
  for (std::string& cell : row) {
    // A note of several lines, or with escape codes, stays in its row.
    std::ranges::replace_if(
        cell, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  }
  return row;
}

} // namespace
} // namespace detail

std::string summary(ModelRef model) {
  using namespace detail;
  std::vector<Row> rows{
      {"quantizer",
       "format",
       "granularity",
       "calibrator",
       "amax",
       "placement",
       "shared scale",
       "rule",
       "note"}};
  size_t enabled = 0;
  for (const Member& member : ModelAccess::members(model)) {
    rows.push_back(row_of(member));
    enabled += member.quantizer->handle().is_enabled();
  }
  std::array<size_t, std::tuple_size_v<Row>> widths{};
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  for (const size_t column : kOptionalColumns) {
    if (std::all_of(rows.begin() + 1, rows.end(), [&](const Row& row) {
          return row[column] == "-";
        })) {
      widths[column] = 0;
    }
  }
  std::string table;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      if (widths[i] > 0) {
        table += row[i] + std::string(widths[i] + 2 - row[i].size(), ' ');
      }
    }
    table.erase(table.find_last_not_of(' ') + 1);
    table += '\n';
  }
  return table +
         fmt::format("{} of {} quantizers enabled\n", enabled, rows.size() - 1);
}

} // namespace attnquant
