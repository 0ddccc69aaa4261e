#include "quality/search.h"

#include <ATen/ops/cat.h>
#include <attnquant/search.h>

#include <string>
#include <vector>

namespace quality {

static std::vector<attnquant::Recipe> candidates() {
  std::vector<attnquant::Recipe> recipes;
  for (const int64_t bits : {2, 3, 4}) {
    recipes.push_back(
        attnquant::Recipe::preset("int3_kv").adjust(
            [bits](const std::string& /*name*/, attnquant::Setting& setting) {
              setting.cfg.num_bits = bits;
            }));
  }
  return recipes;
}

attnquant::Recipe find_recipe(
    const Subject& subject,
    const Search& search,
    const std::function<void()>& calibrate) {
  const auto& sequences = search.sequences;
  // At the product the cache holds floats, so one prefill serves every trial.
  const auto prefilled = subject.start(sequences.size(0), sequences.size(1));
  prefilled(sequences.slice(1, 0, search.prefill));

  // One pass would hide that the latest tokens are exact, and misjudge the
  // layers that attend to them.
  const auto run = [&] {
    const Subject::Decoder decoder = prefilled;
    std::vector<at::Tensor> steps;
    for (const auto& tokens : sequences.slice(1, search.prefill).split(1, 1)) {
      steps.push_back(decoder(tokens));
    }
    return subject.logits(at::cat(steps, 1));
  };
  attnquant::SearchOptions options;
  options.bits = search.bits;
  options.context = search.context;
  options.candidates = candidates();
  options.loop = calibrate;
  options.logits = true;
  return attnquant::search_recipe(*subject.module, run, options).recipe;
}

} // namespace quality
