#pragma once

#include <torch/nn/module.h>

#include <filesystem>
#include <map>
#include <string>

namespace examples {

using Weights = std::map<std::string, torch::Tensor>;

/// The floating-point tensors of a safetensors file, as float32.
Weights read_safetensors(const std::filesystem::path& path);

/// Makes each parameter share the memory of the weight of its name, so that
/// several models cost the memory of one.
void share_weights(torch::nn::Module& model, const Weights& weights);

} // namespace examples
