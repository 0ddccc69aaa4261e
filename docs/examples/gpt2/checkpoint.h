#pragma once

#include <filesystem>

#include "common/weights.h"
#include "config.h"

namespace gpt2 {

struct Checkpoint {
  Config config;
  examples::Weights weights;
};

/// Reads config.json and model.safetensors from a Hugging Face model folder.
Checkpoint read_checkpoint(const std::filesystem::path& folder);

} // namespace gpt2
