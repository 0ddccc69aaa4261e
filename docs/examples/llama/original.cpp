// Runs the model as it was written.

#include "common/json_file.h"
#include "decoder.h"

static void run(const examples::Job& job) {
  const auto checkpoint = llama::read_checkpoint(job.model);
  const auto model = examples::make_model<llama::LanguageModel>(checkpoint);
  const auto decoder = [&](int64_t capacity) {
    return llama::make_decoder(
        "float", model, llama::make_caches(checkpoint.config, capacity));
  };
  const auto cost =
      llama::measure_cost(decoder(job.cache_tokens), checkpoint.config, job);
  examples::write_json(job.folder / "original-costs.json", {{"float", cost}});
  llama::evaluate("original", {decoder(llama::cache_capacity(job))}, job);
}

int main(int argc, char** argv) {
  return examples::run_job(argc, argv, run);
}
