#include "recipe/setting_text.h"

#include "base/format.h"
#include "scheme/scheme.h"

#include <fmt/ranges.h>

namespace attnquant::detail {
namespace {

std::string element_format(const Config& cfg, const Scheme& scheme) {
  const Grid& grid = scheme.grid;
  if (grid.has_two_levels()) {
    return "nvfp4";
  }
  if (grid.levels) {
    return formatted("int{} {}", scheme.code_bits, grid.format.name);
  }
  const char* prefix = grid.scale_format == ScaleFormat::kE8M0 ? "mx" : "";
  if (grid.format.is_float()) {
    return formatted("{}fp{} {}", prefix, scheme.code_bits, grid.format.name);
  }
  return formatted(
      "{}{}int{}{}",
      prefix,
      grid.lo >= 0 ? "u" : "",
      scheme.code_bits,
      cfg.narrow_range ? " narrow" : "");
}

std::string scale_extent(const Config& cfg) {
  if (Scheme(cfg).has_derived_scale) {
    return "as weight";
  }
  if (!cfg.blocks) {
    return cfg.axis.empty() || Scheme(cfg).has_fixed_range
               ? "tensor"
               : formatted("axis {}", fmt::join(cfg.axis, ","));
  }
  std::vector<std::string> parts;
  for (const auto& [axis, size] : cfg.blocks->sizes) {
    if (axis == -1 && cfg.blocks->sizes.size() == 1) {
      return size == kWholeAxis ? "token" : formatted("block {}", size);
    }
    parts.push_back(
        size == kWholeAxis ? formatted("{}:all", axis)
                           : formatted("{}:{}", axis, size));
  }
  return formatted("block {}", fmt::join(parts, ","));
}

} // namespace

std::string format_of(const Setting& setting) {
  const Config& cfg = setting.cfg;
  const Scheme scheme(cfg);
  std::string text = setting.enable ? element_format(cfg, scheme) : "off";
  if (setting.enable && cfg.qscheme) {
    text += cfg.qscheme->symmetric ? " symmetric" : " affine";
  }
  if (setting.enable && scheme.grid.scale_format == ScaleFormat::kFloat16) {
    text += ", fp16 scale";
  }
  if (setting.enable && scheme.grid.signed_scale) {
    text += ", signed scale";
  }
  if (setting.enable && cfg.bias) {
    text += ", bias";
  }
  if (setting.enable && cfg.balance) {
    text += ", balanced";
  }
  if (cfg.rotate) {
    text += cfg.rotate->rotate_back ? ", rotated and back" : ", rotated";
  }
  return text;
}

std::string granularity_of(const Config& cfg) {
  std::string text = scale_extent(cfg);
  const std::string kept =
      cfg.keep_bits ? formatted("in {} bits", *cfg.keep_bits) : "exact";
  if (cfg.keep_first > 0) {
    text += formatted(", first {} {}", cfg.keep_first, kept);
  }
  if (cfg.keep_last > 0) {
    text += formatted(", last {} {}", cfg.keep_last, kept);
  }
  return text;
}

} // namespace attnquant::detail
