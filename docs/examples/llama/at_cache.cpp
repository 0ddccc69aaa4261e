// Calibrates the model that --kv-at=cache rewrote, saves its scales, runs it.

#include <attnquant/attnquant.h>

#include <fstream>
#include <vector>

#include "common/scoring.h"
#include "decoder.h"

static void run(const examples::Job& job) {
  const auto checkpoint = llama::read_checkpoint(job.model);
  // Each run starts at position 0, so all the models can share the memory.
  auto caches =
      llama::make_caches(checkpoint.config, llama::cache_capacity(job));

  // Without a recipe the quantizers are off.
  std::vector<llama::Decoder> decoders = {llama::make_decoder(
      "float", examples::make_model<llama::LanguageModel>(checkpoint), caches)};

  for (const auto& [label, file] : job.recipes) {
    const auto recipe = file.empty() ? attnquant::Recipe::preset(label)
                                     : attnquant::Recipe::load(file);
    auto model = examples::make_model<llama::LanguageModel>(checkpoint);
    const auto observe = [&](const torch::Tensor& window) {
      model->transformer(window, 0, caches);
    };
    attnquant::quantize(*model, recipe, [&] {
      examples::for_each_window(
          "calibrating " + label, job.calibration, observe);
    });
    std::ofstream(job.folder / (label + ".txt")) << attnquant::summary(*model);
    attnquant::save_state(*model, job.state_file(label));
    decoders.push_back(llama::make_decoder(label, model, caches));
  }
  llama::evaluate("cache", decoders, job);
}

int main(int argc, char** argv) {
  return examples::run_job(argc, argv, run);
}
