// Scores a text with the rewritten model: in float, and under each recipe.

#include <attnquant/attnquant.h>

#include <iostream>
#include <vector>

#include "checkpoint.h"
#include "common/job.h"
#include "common/json_file.h"
#include "common/scoring.h"
#include "model.h"

static void run(const examples::Job& job) {
  const auto checkpoint = gpt2::read_checkpoint(job.model);

  // A few tokens are enough to show where the error arises.
  const auto sample = job.scoring.at(0).slice(1, 0, 256);

  // Without a recipe the quantizers are off.
  std::vector<examples::Candidate> candidates = {
      {"float", examples::make_model<gpt2::LanguageModel>(checkpoint)}};

  for (const auto& [label, file] : job.recipes) {
    const auto recipe = file.empty() ? attnquant::Recipe::preset(label)
                                     : attnquant::Recipe::load(file);
    auto model = examples::make_model<gpt2::LanguageModel>(checkpoint);
    // Calibration needs q, k and v, but no logits.
    const auto observe = [&](const torch::Tensor& window) {
      model->transformer(window);
    };
    attnquant::quantize(*model, recipe, [&] {
      examples::for_each_window(
          "calibrating " + label, job.calibration, observe);
    });
    std::cout << attnquant::summary(*model) << std::endl;
    const auto comparison =
        attnquant::compare(*model, [&] { return model(sample); });
    comparison.save_html(job.folder / (label + ".html"));
    std::cout << comparison << std::endl;
    attnquant::save_state(*model, job.state_file(label));
    candidates.push_back({label, model});
  }

  // Scoring comes first, and so warms up what is timed.
  const auto scores = examples::score(candidates, job.scoring);
  const auto seconds =
      examples::time_forward(candidates, job.scoring.at(0), job.timing_rounds);
  examples::write_json(
      job.folder / "quantized.json",
      {{"version", 1}, {"scores", scores}, {"seconds", seconds}});
}

int main(int argc, char** argv) {
  return examples::run_job(argc, argv, run);
}
