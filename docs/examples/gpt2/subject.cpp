// GPT-2, as test/bench/quality measures it.

#include "quality/subject.h"

#include <vector>

#include "checkpoint.h"
#include "model.h"

quality::Subject quality::load_subject(const std::filesystem::path& folder) {
  const auto checkpoint = gpt2::read_checkpoint(folder);
  const auto model =
      examples::make_model<gpt2::LanguageModel>(checkpoint).ptr();
  const int64_t layers = checkpoint.config.n_layer;
  const auto start = [=](int64_t /*batch*/, int64_t capacity) {
    std::vector caches(layers, gpt2::KvCache(capacity));
    return [=](const torch::Tensor& tokens) mutable {
      return model->transformer(tokens, &caches);
    };
  };
  return {model, model->transformer->wte->weight, start};
}
