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
  /// For `--search`, which makes the recipe's file.
  std::optional<Search> search;
  /// Overrides the schedule that the recipe needs, to check that choice.
  std::optional<Schedule> schedule;
  /// The tokens of each window that only fill the cache, and the first that is
  /// scored. Questions lie between them.
  int64_t prompt = 0;
  int64_t scored_from = 0;
  /// The first token of each answer, and the one past its last.
  std::vector<std::pair<int64_t, int64_t>> answers;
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
  json.at("prompt_tokens").get_to(row.prompt);
  json.at("scored_from").get_to(row.scored_from);
  json.at("answers").get_to(row.answers);
  if (json.contains("schedule")) {
    row.schedule = json.at("schedule").get<Schedule>();
  }
  return row;
}

std::function<void()> calibration(
    const Subject& subject, const examples::Job& job) {
  return [&] {
    examples::for_each_window(
        "calibrating", job.calibration, [&](const at::Tensor& window) {
          subject.pass(window);
        });
  };
}

void search(const examples::Job& job) {
  const Row row = examples::read_json(job.folder / "job.json", parse_row);
  const Subject subject = load_subject(job.model);
  find_recipe(subject, row.search.value_or(Search()), calibration(subject, job))
      .save(job.recipes.at(0).file);
}

/// Applies the job's recipe, and returns the schedule that it needs.
Schedule quantize(const Subject& subject, const examples::Job& job) {
  const auto& [label, file] = job.recipes.at(0);
  auto recipe = file.empty() ? attnquant::Recipe::preset(label)
                             : attnquant::Recipe::load(file);
  auto schedule = Schedule::kOnePass;
  recipe.adjust([&](const std::string& /*name*/, attnquant::Setting& setting) {
    schedule = std::max(schedule, schedule_for(setting));
  });
  attnquant::quantize(*subject.module, recipe, calibration(subject, job));
  return schedule;
}

/// Writes the reports of `compare` on the scored tokens of one window, and
/// returns the bits of a cache that holds the whole window.
double compare(
    const Subject& subject, const examples::Job& job, const Row& row) {
  std::cerr << "counting bits\n";
  const at::Tensor& window = job.scoring.at(0);
  const auto comparison = attnquant::compare(
      *subject.module,
      [&] { return subject.pass(window.slice(1, row.scored_from)); },
      {.logits = false, .context = window.size(1)});
  comparison.save_html(job.folder / "compare.html");
  examples::write_json(
      job.folder / "compare.json", nlohmann::json::parse(comparison.to_json()));
  return comparison.bits_per_value;
}

/// An answer is found if each of its tokens is the likeliest, so that greedy
/// decoding would give it.
nlohmann::json retrieval(
    const Subject& subject,
    const at::Tensor& hidden,
    const at::Tensor& tokens,
    const Row& row) {
  int64_t found = 0;
  double loss = 0;
  for (const auto& [first, end] : row.answers) {
    const auto answer = tokens.slice(1, first, end);
    const auto logits = subject.logits(
        hidden.slice(1, first - 1 - row.prompt, end - 1 - row.prompt));
    found += logits.argmax(-1).equal(answer);
    loss -= logits.log_softmax(-1)
                .gather(-1, answer.unsqueeze(-1))
                .sum()
                .item<double>();
  }
  return {
      {"facts", row.answers.size()},
      {"facts_found", found},
      {"answer_log_loss", loss / static_cast<double>(row.answers.size())}};
}

void measure(const examples::Job& job) {
  const Row row = examples::read_json(job.folder / "job.json", parse_row);
  const Subject subject = load_subject(job.model);
  const bool is_float = job.recipes.empty();
  const Schedule schedule = row.schedule.value_or(
      is_float ? Schedule::kOnePass : quantize(subject, job));
  const double bits = is_float ? kFloatBits : compare(subject, job, row);

  const auto before = attnquant::cache_usage(*subject.module);
  const auto hidden = hidden_states(subject, job.scoring, schedule, row.prompt);
  const auto after = attnquant::cache_usage(*subject.module);
  std::cerr << "computing logits\n";
  const auto tokens = torch::cat(job.scoring);
  const auto ours = predict(
      subject,
      hidden.slice(1, row.scored_from - row.prompt),
      tokens.slice(1, row.scored_from),
      is_float);
  if (is_float) {
    save_reference(ours, row.reference);
  }
  auto result = score(ours, is_float ? ours : load_reference(row.reference));
  result.update(
      {{"version", 1},
       {"bits", bits},
       {"schedule", schedule},
       {"fused_calls", after.fused_calls - before.fused_calls}});
  if (!row.answers.empty()) {
    result.update(retrieval(subject, hidden, tokens, row));
  }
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
  if (argc == 3 && std::string_view(argv[1]) == "--search") {
    return examples::run_job(argc - 1, argv + 1, quality::search);
  }
  return examples::run_job(argc, argv, quality::measure);
}
