// Safetensors files: the quantizers' state, and scales for serving engines.
#pragma once

#include <attnquant/api.h>
#include <attnquant/model.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace attnquant {

/// Writes every quantizer's configuration and statistics.
ATTNQUANT_API void save_state(
    ModelRef model, const std::filesystem::path& path);

/// Loads the file, or throws and changes nothing. Quantizers that the project
/// has gained or lost since it was saved are left out, with a warning.
ATTNQUANT_API void load_state(
    ModelRef model, const std::filesystem::path& path);

struct LoadOptions {
  /// A wildcard for the quantizers to load. The others stay as they are.
  std::string quantizer_name = "*";
  /// Maps a name in the model to its name in the file.
  std::function<std::string(const std::string&)> rename = {};
};

/// Takes configurations and scales from the state file of another model, such
/// as a decoding model's for a prefill model. They are then fixed:
/// `unfreeze_observers` leaves them alone. The file may hold more quantizers.
ATTNQUANT_API void load_scales(
    ModelRef model,
    const std::filesystem::path& path,
    const LoadOptions& options = {});

/// Writes the state that max or min-max calibration on the data of all
/// `shards` would have given.
ATTNQUANT_API void merge_states(
    const std::vector<std::filesystem::path>& shards,
    const std::filesystem::path& output);

struct ExportOptions {
  /// Maps a key such as "h.0.attn.k_proj.k_scale" to the engine's.
  std::function<std::string(const std::string&)> rename = {};
  /// Smaller scales are raised to this. Some engines want 1.0.
  float min_scale = 0;
  /// Writes amax / 448 for NVFP4, which serving engines expect in these keys.
  bool nvfp4_as_fp8_scale = false;
  /// Writes the amax / 2688 that was simulated. So does setting neither of the
  /// two, but with a warning.
  bool nvfp4_as_simulated = false;
  /// A wildcard for the quantizers to export.
  std::string quantizer_name = "*";
};

/// Writes "<module>.k_proj.k_scale" and "<module>.v_proj.v_scale", and
/// "k_bias" and "v_bias" beside them where there is a bias.
ATTNQUANT_API void export_kv_scales(
    ModelRef model,
    const std::filesystem::path& path,
    const ExportOptions& options = {});

} // namespace attnquant
