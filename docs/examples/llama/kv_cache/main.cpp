// Calibrates, compares, searches and decodes, all through attnquant::KvCache.

#include <attnquant/attnquant.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <vector>

#include "common/json_file.h"
#include "common/scoring.h"
#include "decoder.h"

namespace {

struct Subject {
  explicit Subject(const llama::Checkpoint& checkpoint)
      : model(examples::make_model<llama::LanguageModel>(checkpoint).ptr()) {
    for (const auto& module : model->modules()) {
      if (module->as<llama::Attention>()) {
        empty_caches.emplace_back(*module);
      }
    }
  }

  std::vector<llama::KvCache> prefill(const torch::Tensor& tokens) const {
    auto caches = empty_caches;
    model->transformer(tokens, 0, caches);
    return caches;
  }

  std::function<void()> calibration(const examples::Job& job) const {
    return [this, &job] {
      examples::for_each_window(
          "calibrating", job.calibration, [this](const torch::Tensor& window) {
            prefill(window);
          });
    };
  }

  /// A `run` that decodes the last tokens of `window`. Call this while the
  /// quantizers are off: the rest is then held as floats, which suit any trial.
  std::function<torch::Tensor()> ending(const torch::Tensor& window) const {
    constexpr int64_t kSteps = 8;
    const int64_t first = std::max<int64_t>(window.size(1) - kSteps, 1);
    return [=, this, prefilled = prefill(window.slice(1, 0, first))] {
      auto caches = prefilled;
      std::vector<torch::Tensor> logits;
      for (int64_t i = first; i < window.size(1); ++i) {
        logits.push_back(model->forward(window.narrow(1, i, 1), i, caches));
      }
      return torch::cat(logits, 1);
    };
  }

  std::shared_ptr<llama::LanguageModelImpl> model;
  std::vector<llama::KvCache> empty_caches;
};

void search(const Subject& subject, const examples::Job& job) {
  const auto found = attnquant::search_recipe(
      *subject.model,
      subject.ending(job.calibration.at(0)),
      {.bits = job.search_bits,
       .loop = subject.calibration(job),
       .context = job.cache_tokens,
       .logits = true});
  const auto file = job.folder / "searched.yaml";
  found.recipe.save(file);
  std::cout << "Found a recipe of " << found.bits
            << " bits, with a KL divergence of "
            << found.output.kl_divergence.value_or(0) << ": " << file.string()
            << '\n';
}

attnquant::Comparison quantize_and_compare(
    const Subject& subject,
    const attnquant::Recipe& recipe,
    const examples::Job& job) {
  const auto run = subject.ending(job.scoring.at(0));
  attnquant::quantize(*subject.model, recipe, subject.calibration(job));
  return attnquant::compare(
      *subject.model, run, {.logits = true, .context = job.cache_tokens});
}

void run(const examples::Job& job) {
  const auto checkpoint = llama::read_checkpoint(job.model);
  std::vector<llama::Decoder> decoders;
  nlohmann::json costs;

  const auto measure = [&](const std::string& label, const Subject& subject) {
    const auto decoder = [&] {
      return llama::make_decoder(label, subject.model, subject.empty_caches);
    };
    // Its long caches go at the end of this call, before the next measurement.
    const auto full = decoder();
    costs[label] = llama::measure_cost(full, checkpoint.config, job);
    const auto usage = attnquant::cache_usage(*subject.model);
    costs[label]["fused_calls"] = usage.fused_calls;
    costs[label]["decoded_calls"] = usage.decoded_calls;
    decoders.push_back(decoder());
    return usage;
  };

  // Without a recipe the quantizers are off, and the caches hold floats.
  const Subject plain(checkpoint);
  measure("float", plain);
  if (job.search_bits > 0) {
    search(plain, job);
  }

  for (const auto& [label, file] : job.recipes) {
    const auto recipe = file.empty() ? attnquant::Recipe::preset(label)
                                     : attnquant::Recipe::load(file);
    const Subject subject(checkpoint);
    const auto comparison = quantize_and_compare(subject, recipe, job);
    attnquant::save_state(*subject.model, job.state_file(label));
    const auto usage = measure(label, subject);
    std::ofstream(job.folder / (label + ".txt"))
        << attnquant::summary(*subject.model) << '\n'
        << comparison << '\n'
        << usage;
    if (label == job.recipes.back().label) {
      std::cout << "The caches with " << label << ":\n" << usage << std::flush;
    }
    costs[label]["comparison"] = nlohmann::json::parse(comparison.to_json());
  }
  examples::write_json(job.folder / "kv_cache-costs.json", costs);
  llama::evaluate("kv_cache", decoders, job);
}

} // namespace

int main(int argc, char** argv) {
  return examples::run_job(argc, argv, run);
}
