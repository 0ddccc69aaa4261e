#include "checkpoint.h"

#include "common/json_file.h"

namespace llama {
namespace {

double parse_rope_theta(const nlohmann::json& json) {
  // transformers 5 saves these under one key; earlier versions do not.
  const auto rope = json.value("rope_parameters", json);
  examples::check_variant(
      rope, {{"rope_type", "default"}, {"rope_scaling", nullptr}});
  return rope.value("rope_theta", Config().rope_theta);
}

Config parse_config(const nlohmann::json& json) {
  examples::check_variant(
      json,
      {{"model_type", "llama"},
       {"hidden_act", "silu"},
       {"attention_bias", false},
       {"mlp_bias", false}});

  Config config;
  config.vocab_size = json.at("vocab_size");
  config.hidden_size = json.at("hidden_size");
  config.intermediate_size = json.at("intermediate_size");
  config.num_hidden_layers = json.at("num_hidden_layers");
  const int64_t heads = json.at("num_attention_heads");
  const int64_t kv_heads = json.value("num_key_value_heads", heads);
  TORCH_CHECK(
      heads > 0 && kv_heads > 0 && heads % kv_heads == 0,
      "num_key_value_heads must divide num_attention_heads");
  config.num_attention_heads = heads;
  config.num_key_value_heads = kv_heads;
  config.head_dim = json.value("head_dim", config.hidden_size / heads);
  config.rms_norm_eps = json.at("rms_norm_eps");
  config.rope_theta = parse_rope_theta(json);
  return config;
}

} // namespace

Checkpoint read_checkpoint(const std::filesystem::path& folder) {
  bool is_tied = false;
  const auto parse = [&](const nlohmann::json& json) {
    is_tied = json.value("tie_word_embeddings", false);
    return parse_config(json);
  };
  Checkpoint checkpoint{
      examples::read_json(folder / "config.json", parse),
      examples::read_safetensors(folder / "model.safetensors")};
  auto& weights = checkpoint.weights;
  const auto embedding = weights.find("model.embed_tokens.weight");
  if (is_tied && embedding != weights.end()) {
    weights["lm_head.weight"] = embedding->second;
  }
  return checkpoint;
}

} // namespace llama
