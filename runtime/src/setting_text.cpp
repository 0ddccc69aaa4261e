#include "setting_text.h"

#include "recipe/config_traits.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace attnquant::detail {
namespace {

std::string element_format(const Config& cfg) {
  const std::string_view name = name_of(cfg.format, kFormatNames);
  if (scale_format(cfg) == ScaleFormat::kE4M3) {
    return "nvfp4";
  }
  const char* prefix = scale_format(cfg) == ScaleFormat::kE8M0 ? "mx" : "";
  if (cfg.format != Format::kInteger) {
    return fmt::format("{}fp{} {}", prefix, code_bits(cfg), name);
  }
  return fmt::format(
      "{}{}int{}{}",
      prefix,
      integer_range(cfg).lo >= 0 ? "u" : "",
      cfg.num_bits,
      cfg.narrow_range ? " narrow" : "");
}

std::string scale_extent(const Config& cfg) {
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

} // namespace

std::string format_of(const Setting& setting) {
  const Config& cfg = setting.cfg;
  std::string text = setting.enable ? element_format(cfg) : "off";
  if (setting.enable && cfg.qscheme) {
    text += cfg.qscheme->symmetric ? " symmetric" : " affine";
  }
  if (setting.enable && scale_format(cfg) == ScaleFormat::kFloat16) {
    text += ", fp16 scale";
  }
  if (setting.enable && has_signed_scales(cfg)) {
    text += ", signed scale";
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
  std::string text = scale_extent(cfg);
  if (cfg.keep_first > 0) {
    text += fmt::format(", first {} exact", cfg.keep_first);
  }
  if (cfg.keep_last > 0) {
    text += fmt::format(", last {} exact", cfg.keep_last);
  }
  return text;
}

} // namespace attnquant::detail
