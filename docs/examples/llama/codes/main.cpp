// Runs the model with a cache of codes, and the scales that at_cache.cpp saved.

#include <attnquant/attnquant.h>

#include <string>
#include <vector>

#include "decoder.h"

static llama::Decoder make_code_decoder(
    const llama::Checkpoint& checkpoint,
    const examples::Job& job,
    const std::string& label) {
  auto model = examples::make_model<llama::LanguageModel>(checkpoint);

  // These get the names that the rewrite gives, so the state file fits.
  struct Quantizers {
    attnquant::TensorQuantizer q, k, v;
  };
  std::vector<Quantizers> layers;
  for (const auto& module : model->modules()) {
    if (auto* attention = module->as<llama::Attention>()) {
      layers.push_back(
          {{*attention, "q_bmm_quantizer"},
           {*attention, "k_bmm_quantizer", attnquant::Placement::kCache},
           {*attention, "v_bmm_quantizer", attnquant::Placement::kCache}});
    }
  }
  attnquant::load_state(*model, job.state_file(label));

  std::vector<llama::KvCache> caches;
  for (const auto& [q, k, v] : layers) {
    TORCH_CHECK(!q.is_enabled(), "it quantizes q, which no cache holds");
    caches.emplace_back(checkpoint.config, llama::cache_capacity(job), k, v);
  }
  return llama::make_decoder(label, model, caches);
}

static void run(const examples::Job& job) {
  const auto checkpoint = llama::read_checkpoint(job.model);
  std::vector<llama::Decoder> decoders;
  llama::for_each_usable_recipe(job, [&](const auto& recipe) {
    decoders.push_back(make_code_decoder(checkpoint, job, recipe.label));
  });
  llama::evaluate("codes", decoders, job);
}

int main(int argc, char** argv) {
  return examples::run_job(argc, argv, run);
}
