// Runs the model that the tool rewrote, with the scales that kv_cache/main.cpp
// saved. LLAMA_PLACEMENT says where its quantizers stand.

#include <attnquant/attnquant.h>

#include <iostream>
#include <vector>

#include "common/errors.h"
#include "decoder.h"

static void run(const examples::Job& job) {
  const auto checkpoint = llama::read_checkpoint(job.model);
  // Each run starts at position 0, so all the models can share the memory.
  const auto caches =
      llama::make_caches(checkpoint.config, llama::cache_capacity(job));

  // Without a recipe the quantizers are off.
  std::vector<llama::Decoder> decoders = {llama::make_decoder(
      "float", examples::make_model<llama::LanguageModel>(checkpoint), caches)};

  for (const auto& recipe : job.recipes) {
    auto model = examples::make_model<llama::LanguageModel>(checkpoint);
    try {
      attnquant::load_state(*model, job.state_file(recipe.label));
      decoders.push_back(llama::make_decoder(recipe.label, model, caches));
    } catch (const c10::Error& error) {
      // Not every recipe suits every placement.
      std::cerr << recipe.label
                << " is left out: " << examples::message_of(error) << '\n';
    }
  }
  llama::evaluate(LLAMA_PLACEMENT, decoders, job);
}

int main(int argc, char** argv) {
  return examples::run_job(argc, argv, run);
}
