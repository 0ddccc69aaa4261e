// Measures one row of the table: one model, in float or under one recipe.

#include <attnquant/attnquant.h>
#include <torch/types.h>

#include <algorithm>
#include <iostream>
#include <optional>
#include <string_view>

#include "common/job.h"
#include "common/json_file.h"
#include "common/scoring.h"
#include "quality/decoding.h"
#include "quality/predictions.h"
#include "quality/search.h"

namespace quality {

NLOHMANN_JSON_SERIALIZE_ENUM(
    Schedule,
    {{Schedule::kOnePass, "one pass"},
     {Schedule::kTokenByToken, "token by token"},
     {Schedule::kTokenByTokenAlone, "token by token, one window at a time"}})

namespace {

/// `read_safetensors` gives float32, whatever the checkpoint holds.
constexpr double kFloatBits = 32;

/// What rows.py adds to a job. A job without a recipe is the float model's.
struct Row {
  /// Written by the float row, and read by the others.
  std::filesystem::path reference;
  /// Makes the recipe's file.
  std::optional<Search> search;
  /// Overrides the schedule that the recipe needs, to check that choice.
  std::optional<Schedule> schedule;
};

Row parse_row(const nlohmann::json& json) {
  Row row;
  row.reference = json.at("reference").get<std::string>();
  if (const auto& search = json.at("search"); !search.is_null()) {
    row.search = Search{
        torch::cat(examples::parse_windows(search.at("sequences"))),
        search.at("prefill"),
        search.at("bits"),
        search.at("context")};
  }
  if (json.contains("schedule")) {
    row.schedule = json.at("schedule").get<Schedule>();
  }
  return row;
}

/// Applies the job's recipe, and returns the schedule that it needs.
Schedule quantize(
    const Subject& subject, const examples::Job& job, const Row& row) {
  const auto loop = [&] {
    examples::for_each_window(
        "calibrating", job.calibration, [&](const at::Tensor& window) {
          subject.pass(window);
        });
  };
  const auto& [label, file] = job.recipes.at(0);
  if (row.search) {
    find_recipe(subject, *row.search, loop).save(file);
  }
  auto recipe = file.empty() ? attnquant::Recipe::preset(label)
                             : attnquant::Recipe::load(file);
  auto schedule = Schedule::kOnePass;
  recipe.adjust([&](const std::string& /*name*/, attnquant::Setting& setting) {
    schedule = std::max(schedule, schedule_for(setting));
  });
  attnquant::quantize(*subject.module, recipe, loop);
  return schedule;
}

/// Writes the reports of `compare` on one window, and returns its bits.
double compare(const Subject& subject, const examples::Job& job) {
  std::cerr << "counting bits\n";
  const auto comparison = attnquant::compare(
      *subject.module,
      [&] { return subject.pass(job.scoring.at(0)); },
      {.logits = false});
  comparison.save_html(job.folder / "compare.html");
  examples::write_json(
      job.folder / "compare.json", nlohmann::json::parse(comparison.to_json()));
  return comparison.bits_per_value;
}

void measure(const examples::Job& job) {
  const Row row = examples::read_json(job.folder / "job.json", parse_row);
  const Subject subject = load_subject(job.model);
  const bool is_float = job.recipes.empty();
  const Schedule schedule = row.schedule.value_or(
      is_float ? Schedule::kOnePass : quantize(subject, job, row));
  const double bits = is_float ? kFloatBits : compare(subject, job);

  const auto hidden = hidden_states(subject, job.scoring, schedule);
  std::cerr << "computing logits\n";
  const auto ours = predict(subject, hidden, torch::cat(job.scoring), is_float);
  if (is_float) {
    save_reference(ours, row.reference);
  }
  auto result = score(ours, is_float ? ours : load_reference(row.reference));
  result.update({{"version", 1}, {"bits", bits}, {"schedule", schedule}});
  examples::write_json(job.folder / "result.json", result);
}

} // namespace
} // namespace quality

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "--presets") {
    for (const std::string& name : attnquant::Recipe::preset_names()) {
      std::cout << name << '\n';
    }
    return 0;
  }
  return examples::run_job(argc, argv, quality::measure);
}
