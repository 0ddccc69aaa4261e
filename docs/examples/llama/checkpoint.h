#pragma once

#include <filesystem>

#include "common/checkpoint.h"
#include "config.h"

namespace llama {

using Checkpoint = examples::Checkpoint<Config>;

/// Reads config.json and model.safetensors from a Hugging Face model folder.
Checkpoint read_checkpoint(const std::filesystem::path& folder);

/// What the float32 keys and values of all layers take for so many tokens.
inline int64_t float_bytes(const Config& config, int64_t tokens) {
  return 2 * config.num_hidden_layers * config.num_key_value_heads * tokens *
         config.head_dim * static_cast<int64_t>(sizeof(float));
}

} // namespace llama
