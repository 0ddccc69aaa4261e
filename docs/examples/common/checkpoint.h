#pragma once

#include <nlohmann/json.hpp>

#include "common/weights.h"

namespace examples {

template <typename Config>
struct Checkpoint {
  Config config;
  Weights weights;
};

/// transformers has variants of each model that an example would get wrong.
/// Throws if `config` gives a key of `implemented` another value.
inline void check_variant(
    const nlohmann::json& config, const nlohmann::json& implemented) {
  for (const auto& [key, value] : implemented.items()) {
    TORCH_CHECK(
        config.value(key, value) == value,
        key + " is " + config.at(key).dump() + "; the example implements ",
        value.dump());
  }
}

/// A model for inference, which shares the checkpoint's memory.
template <typename Model, typename Config>
Model make_model(const Checkpoint<Config>& checkpoint) {
  Model model(checkpoint.config);
  share_weights(*model, checkpoint.weights);
  model->eval();
  return model;
}

} // namespace examples
