#include <attnquant/state.h>

#include "backend/aten/arithmetic.h"
#include "base/error.h"
#include "io/file.h"
#include "model/collection.h"
#include "workflow/state_file.h"

#include <fmt/ranges.h>

#include <cmath>
#include <set>

namespace attnquant {
namespace detail {
namespace {

/// "a.k_bmm_quantizer" gives "a.k_proj.k_".
std::string key_stem(const Member& member) {
  return formatted(
      "{0}{1}_proj.{1}_",
      member.site_name(),
      member.site().role == Role::kKey ? 'k' : 'v');
}

void require_exportable(const Config& cfg, const Scheme& scheme) {
  if (cfg.qscheme) {
    fail("a zero point has no place here; save_state writes it and the scale");
  }
  if (cfg.dynamic ||
      (scheme.has_dynamic_blocks && !scheme.grid.has_two_levels()) ||
      (cfg.bias && cfg.bias->dynamic)) {
    fail("it is dynamic, so there is no scale or bias to export");
  }
  if (cfg.blocks && !cfg.blocks->dynamic) {
    fail("static blocks fit one input shape, and cannot serve a cache");
  }
  if (scheme.keeps_tokens) {
    fail(
        "this file cannot ask for exact tokens; remove keep_first and "
        "keep_last");
  }
}

std::string algorithm_of(const Config& cfg, const Grid& grid) {
  if (grid.has_two_levels()) {
    return cfg.bias ? "NVFP4_AFFINE" : "NVFP4";
  }
  if (cfg.format == Format::kInteger) {
    return formatted("{}INT{}", cfg.is_unsigned ? "U" : "", cfg.num_bits);
  }
  return cfg.format == Format::kE4M3 ? "FP8" : std::string(grid.format.name);
}

class Exporter {
 public:
  explicit Exporter(const ExportOptions& options) : options_(options) {}

  void add(const std::string& stem, const State& state) {
    const Config& cfg = state.setting.cfg;
    const Grid& grid = state.codec->grid();
    require_exportable(cfg, state.codec->scheme());
    at::Tensor amax = state.statistics().amax;
    float divisor = grid.hi;
    if (grid.has_two_levels()) {
      divisor =
          options_.nvfp4_as_fp8_scale ? kE4M3.max : grid.two_level_divisor();
      if (!options_.nvfp4_as_fp8_scale && !options_.nvfp4_as_simulated) {
        doubts_.insert(
            "the NVFP4 scales are amax / 2688, as simulated, but serving "
            "engines expect amax / 448 in these keys, which is 6 times as "
            "much. Set nvfp4_as_fp8_scale for them, or nvfp4_as_simulated");
      }
    }
    // The simulation also takes 1 for an empty range, and engines refuse 0.
    amax = amax.masked_fill(amax <= kTinyAmax, 1);
    const std::string key = put(
        stem + "scale", divide(amax, divisor).clamp_min(options_.min_scale));
    if (cfg.bias) {
      put(stem + "bias", state.statistics().bias);
      doubts_.insert(
          "common engines ignore k_bias and v_bias, and the scales then clip, "
          "since they are for values less the bias. Check that yours reads "
          "them, or take a recipe without a bias");
    }
    if (amax.numel() > 1) {
      doubts_.insert(
          "common engines take one scale for each tensor, and refuse one for "
          "each head or channel. Check that yours reads them, or take a recipe "
          "without 'axis'");
    }
    const std::string formula =
        options_.min_scale > 0
            ? formatted("max(amax/{}, {})", divisor, options_.min_scale)
            : formatted("amax/{}", divisor);
    formulas_[key] = formula;
    algorithms_[key] = algorithm_of(cfg, grid);
    if (cfg.rotate) {
      rotated_.push_back(key);
    }
  }

  Safetensors finish() {
    if (file_.tensors.empty()) {
      fail(
          "no k or v quantizer{} is enabled; call quantize first",
          options_.quantizer_name == "*"
              ? ""
              : " that matches " + options_.quantizer_name);
    }
    file_.metadata = {{"format", "pt"}, {"attnquant_scales_version", "1"}};
    describe("kv_cache_quant_algo", algorithms_);
    describe("scale_formula", formulas_);
    if (!rotated_.empty()) {
      const std::string keys = formatted("{}", fmt::join(rotated_, ", "));
      file_.metadata["hadamard_rotated"] = keys;
      warn("these scales hold only in an engine that rotates too: " + keys);
    }
    for (const std::string_view doubt : doubts_) {
      warn(std::string(doubt));
    }
    return std::move(file_);
  }

 private:
  std::string put(const std::string& name, const at::Tensor& table) {
    std::string key = options_.rename ? options_.rename(name) : name;
    if (key.empty() || key == "__metadata__" ||
        !file_.tensors.emplace(key, to_array(table)).second) {
      fail("rename gave the key '{}', which is empty or taken", key);
    }
    return key;
  }

  /// One value if all scales agree, else one for each.
  void describe(
      const std::string& property,
      const std::map<std::string, std::string>& values) {
    std::set<std::string> distinct;
    for (const auto& entry : values) {
      distinct.insert(entry.second);
    }
    if (distinct.size() == 1) {
      file_.metadata[property] = *distinct.begin();
      return;
    }
    file_.metadata[property] = "MIXED";
    for (const auto& [key, value] : values) {
      file_.metadata[formatted("{}.{}", key, property)] = value;
    }
  }

  const ExportOptions& options_;
  Safetensors file_;
  std::map<std::string, std::string> algorithms_;
  std::map<std::string, std::string> formulas_;
  std::vector<std::string> rotated_;
  std::set<std::string_view> doubts_;
};

} // namespace
} // namespace detail

void export_kv_scales(
    ModelRef model,
    const std::filesystem::path& path,
    const ExportOptions& options) {
  using namespace detail;
  if (!std::isfinite(options.min_scale) || options.min_scale < 0) {
    fail("min_scale must be finite and not negative");
  }
  if (options.nvfp4_as_fp8_scale && options.nvfp4_as_simulated) {
    fail("set nvfp4_as_fp8_scale or nvfp4_as_simulated, not both");
  }
  Exporter exporter(options);
  std::vector<std::string> disabled;
  for (const Member& member : require_members(model)) {
    const std::string& name = member.target.name;
    if (!member.site().is_key_or_value() ||
        !matches_wildcard(options.quantizer_name, name)) {
      continue;
    }
    const State state = settled_state(*member.quantizer);
    if (state.setting.enable) {
      at_place(name, [&] { exporter.add(key_stem(member), state); });
    } else if (!member.has_scopes) {
      disabled.push_back(name);
    }
  }
  write_file(path, serialize(exporter.finish()));
  if (!disabled.empty()) {
    warn(formatted(
        "these are off and have no scale, for which an engine may take "
        "1.0: {}",
        fmt::join(disabled, ", ")));
  }
}

} // namespace attnquant
