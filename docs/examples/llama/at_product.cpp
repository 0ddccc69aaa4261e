// Runs the model that is quantized at the product, with the scales that
// at_cache.cpp saved.

#include <attnquant/attnquant.h>

#include <vector>

#include "decoder.h"

static void run(const examples::Job& job) {
  const auto checkpoint = llama::read_checkpoint(job.model);
  const auto caches =
      llama::make_caches(checkpoint.config, llama::cache_capacity(job));
  std::vector<llama::Decoder> decoders;
  llama::for_each_usable_recipe(job, [&](const auto& recipe) {
    auto model = examples::make_model<llama::LanguageModel>(checkpoint);
    attnquant::load_state(*model, job.state_file(recipe.label));
    decoders.push_back(llama::make_decoder(recipe.label, model, caches));
  });
  llama::evaluate("product", decoders, job);
}

int main(int argc, char** argv) {
  return examples::run_job(argc, argv, run);
}
