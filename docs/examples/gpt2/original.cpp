// Scores a text with the model as it was written.

#include "checkpoint.h"
#include "common/job.h"
#include "common/json_file.h"
#include "common/scoring.h"
#include "model.h"

static void run(const examples::Job& job) {
  const auto checkpoint = gpt2::read_checkpoint(job.model);
  const auto model = examples::make_model<gpt2::LanguageModel>(checkpoint);

  examples::write_json(
      job.folder / "original.json",
      {{"version", 1},
       {"scores", examples::score({{"float", model}}, job.scoring)}});
}

int main(int argc, char** argv) {
  return examples::run_job(argc, argv, run);
}
