#pragma once

#include <filesystem>

#include "common/checkpoint.h"
#include "config.h"

namespace llama {

using Checkpoint = examples::Checkpoint<Config>;

/// Reads config.json and model.safetensors from a Hugging Face model folder.
Checkpoint read_checkpoint(const std::filesystem::path& folder);

} // namespace llama
