#include "checkpoint.h"

#include <string>

#include "common/json_file.h"

namespace gpt2 {
namespace {

Config parse_config(const nlohmann::json& json) {
  examples::check_variant(
      json,
      {{"model_type", "gpt2"},
       {"activation_function", "gelu_new"},
       {"scale_attn_weights", true},
       {"scale_attn_by_inverse_layer_idx", false},
       {"tie_word_embeddings", true}});

  Config config;
  config.vocab_size = json.at("vocab_size");
  config.n_positions = json.at("n_positions");
  config.n_embd = json.at("n_embd");
  config.n_head = json.at("n_head");
  config.n_layer = json.at("n_layer");
  config.layer_norm_epsilon = json.at("layer_norm_epsilon");
  const auto n_inner = json.value("n_inner", nlohmann::json());
  config.n_inner =
      n_inner.is_null() ? 4 * config.n_embd : n_inner.get<int64_t>();
  TORCH_CHECK(
      config.n_head > 0 && config.n_embd % config.n_head == 0,
      "n_head must divide n_embd");
  return config;
}

} // namespace

Checkpoint read_checkpoint(const std::filesystem::path& folder) {
  Checkpoint checkpoint;
  checkpoint.config = examples::read_json(folder / "config.json", parse_config);
  for (const auto& [name, tensor] :
       examples::read_safetensors(folder / "model.safetensors")) {
    // Some checkpoints hold the bare transformer, without this prefix.
    const std::string prefix = "transformer.";
    // The projections are stored [in, out]; nn::Linear wants [out, in].
    const bool is_projection =
        tensor.dim() == 2 && name.find(".c_") != std::string::npos;
    checkpoint.weights[name.starts_with(prefix) ? name : prefix + name] =
        is_projection ? tensor.t() : tensor;
  }
  return checkpoint;
}

} // namespace gpt2
