// Llama, as test/bench/quality measures it.

#include "quality/subject.h"

#include <utility>

#include "caches.h"
#include "checkpoint.h"

quality::Subject quality::load_subject(const std::filesystem::path& folder) {
  const auto checkpoint = llama::read_checkpoint(folder);
  const auto model =
      examples::make_model<llama::LanguageModel>(checkpoint).ptr();
  const llama::Config config = checkpoint.config;
  const auto start = [=](int64_t batch, int64_t capacity) {
    auto caches = llama::make_caches(config, capacity, batch);
    int64_t position = 0;
    return [=](const torch::Tensor& tokens) mutable {
      const int64_t first = std::exchange(position, position + tokens.size(1));
      return model->transformer(tokens, first, caches);
    };
  };
  return {model, checkpoint.weights.at("lm_head.weight"), start};
}
