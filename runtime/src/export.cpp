#include <attnquant/state.h>

#include "collection.h"
#include "error.h"
#include "io/file.h"
#include "operand.h"
#include "quant/reference.h"
#include "recipe/config_traits.h"
#include "state_file.h"

#include <fmt/ranges.h>

#include <cmath>
#include <set>

namespace attnquant {
namespace detail {
namespace {

/// "a.k_bmm_quantizer" gives "a.k_proj.k_"; any other role gives nothing.
std::optional<std::string> key_stem(const std::string& name) {
  const auto operand = Operand::named(name);
  if (!operand || !operand->is_cached()) {
    return std::nullopt;
  }
  return fmt::format("{0}{1}_proj.{1}_", operand->site, operand->letter);
}

bool is_nvfp4(const Config& cfg) {
  return scale_format(cfg) == ScaleFormat::kE4M3;
}

void require_exportable(const Config& cfg) {
  if (cfg.qscheme) {
    fail("a zero point has no place here; save_state writes it and the scale");
  }
  if (cfg.dynamic || (has_dynamic_blocks(cfg) && !is_nvfp4(cfg)) ||
      (cfg.bias && cfg.bias->dynamic)) {
    fail("it is dynamic, so there is no scale or bias to export");
  }
  if (cfg.blocks && !cfg.blocks->dynamic) {
    fail("static blocks fit one input shape, and cannot serve a cache");
  }
  if (keeps_tokens(cfg)) {
    fail(
        "this file cannot ask for exact tokens; remove keep_first and "
        "keep_last");
  }
}

std::string algorithm_of(const Config& cfg) {
  if (is_nvfp4(cfg)) {
    return cfg.bias ? "NVFP4_AFFINE" : "NVFP4";
  }
  if (cfg.format == Format::kInteger) {
    return fmt::format("{}INT{}", cfg.is_unsigned ? "U" : "", cfg.num_bits);
  }
  return cfg.format == Format::kE4M3
             ? "FP8"
             : std::string(name_of(cfg.format, kFormatNames));
}

class Exporter {
 public:
  explicit Exporter(const ExportOptions& options) : options_(options) {}

  void add(const std::string& stem, const State& state) {
    const Config& cfg = state.setting.cfg;
    require_exportable(cfg);
    at::Tensor amax = state.parameters.statistics.amax;
    float divisor = state.parameters.grid.hi;
    if (is_nvfp4(cfg)) {
      divisor = options_.nvfp4_as_fp8_scale ? kE4M3Max : divisor * kE4M3Max;
    }
    // The simulation also takes 1 for an empty range, and engines refuse 0.
    amax = amax.masked_fill(amax <= kernels::kTinyAmax, 1);
    const std::string key =
        put(stem + "scale",
            reference::divide(amax, divisor).clamp_min(options_.min_scale));
    if (cfg.bias) {
      put(stem + "bias", state.parameters.statistics.bias);
    }
    const std::string formula =
        options_.min_scale > 0
            ? fmt::format("max(amax/{}, {})", divisor, options_.min_scale)
            : fmt::format("amax/{}", divisor);
    formulas_[key] = formula;
    algorithms_[key] = algorithm_of(cfg);
    if (cfg.rotate) {
      rotated_.push_back(key);
    }
  }

  Safetensors finish() {
    if (file_.tensors.empty()) {
      fail("no k or v quantizer is enabled; call quantize first");
    }
    file_.metadata = {{"format", "pt"}, {"attnquant_scales_version", "1"}};
    describe("kv_cache_quant_algo", algorithms_);
    describe("scale_formula", formulas_);
    if (!rotated_.empty()) {
      const std::string keys = fmt::format("{}", fmt::join(rotated_, ", "));
      file_.metadata["hadamard_rotated"] = keys;
      warn("these scales hold only in an engine that rotates too: " + keys);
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
      file_.metadata[key + "." + property] = value;
    }
  }

  const ExportOptions& options_;
  Safetensors file_;
  std::map<std::string, std::string> algorithms_;
  std::map<std::string, std::string> formulas_;
  std::vector<std::string> rotated_;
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
  Exporter exporter(options);
  std::vector<std::string> disabled;
  for (const Member& member : require_members(model)) {
    const std::string& name = member.target.name;
    const auto stem = key_stem(name);
    if (!stem) {
      continue;
    }
    const State state = settled_state(*member.quantizer);
    if (state.setting.enable) {
      at_place(name, [&] { exporter.add(*stem, state); });
    } else {
      disabled.push_back(name);
    }
  }
  write_file(path, serialize(exporter.finish()));
  if (!disabled.empty()) {
    warn(
        fmt::format(
            "these are off and have no scale, for which an engine may take "
            "1.0: {}",
            fmt::join(disabled, ", ")));
  }
}

} // namespace attnquant
