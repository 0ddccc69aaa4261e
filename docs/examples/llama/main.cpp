// Measures the rewritten model: in float, and with a cache packed by each
// recipe.

#include <attnquant/attnquant.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "caches.h"
#include "checkpoint.h"
#include "common/job.h"
#include "common/json_file.h"

namespace {

using examples::Job;
using llama::Caches;
using llama::Config;
using llama::LanguageModel;

/// A row of the demo's table.
struct Row {
  std::string label;
  LanguageModel model;
  nlohmann::json result = nlohmann::json::object();
};

/// New caches of `capacity` tokens, with the first `count` of `source`.
Caches branch(
    Caches& source, const Config& config, int64_t count, int64_t capacity) {
  auto caches = llama::make_caches(config, capacity);
  for (size_t i = 0; i < caches.size(); ++i) {
    const auto [k, v] = llama::history(source[i], config, count);
    caches[i].update(0, k, v); // attnquant: off
  }
  return caches;
}

void calibrate(
    const LanguageModel& model, const Config& config, const Job& job) {
  for (const auto& window : job.calibration) {
    auto caches = llama::make_caches(config, window.size(1));
    llama::prefill(model, window, caches);
  }
}

/// The logits from `first` on, a token at a time. One pass would hide the gain
/// of a recipe that keeps the latest tokens exact.
torch::Tensor decode(
    LanguageModel model,
    const torch::Tensor& tokens,
    int64_t first,
    Caches& caches) {
  std::vector<torch::Tensor> logits;
  for (int64_t i = first; i < tokens.size(1); ++i) {
    logits.push_back(model(tokens.narrow(1, i, 1), i, caches));
  }
  return torch::cat(logits, 1);
}

/// Each trial decodes the last tokens of a window, after one shared prefill.
attnquant::Recipe search(
    LanguageModel model, const Config& config, const Job& job) {
  constexpr int64_t kSteps = 8;
  const auto& window = job.calibration.at(0);
  const int64_t end = window.size(1);
  const int64_t first = std::max<int64_t>(end - kSteps, 1);
  auto prefilled = llama::make_caches(config, first);
  llama::prefill(model, window.slice(1, 0, first), prefilled);
  const auto run = [&] {
    auto caches = branch(prefilled, config, first, end);
    return decode(model, window, first, caches);
  };
  const auto found = attnquant::search_recipe(
      *model,
      run,
      {.bits = job.search_bits,
       .loop = [&] { calibrate(model, config, job); },
       .context = job.cache_tokens,
       .logits = true});
  found.recipe.save(job.folder / "searched.yaml");
  return found.recipe;
}

void quantize_and_compare(
    Row& row,
    const attnquant::Recipe& recipe,
    const Config& config,
    const Job& job) {
  std::cerr << "calibrating " << row.label << " and comparing it with float\n";
  attnquant::quantize(
      *row.model, recipe, [&] { calibrate(row.model, config, job); });
  attnquant::save_state(*row.model, job.state_file(row.label));

  const auto run = [&](int64_t index) {
    const auto& window = job.scoring.at(index);
    constexpr int64_t kSteps = 64;
    const int64_t first = std::max<int64_t>(window.size(1) - kSteps, 1);
    auto caches = llama::make_caches(config, window.size(1));
    llama::prefill(row.model, window.slice(1, 0, first), caches);
    return decode(row.model, window, first, caches);
  };
  const auto comparison = attnquant::compare(
      *row.model,
      std::ssize(job.scoring),
      run,
      {.logits = true, .context = job.cache_tokens});
  comparison.save_html(job.folder / (row.label + ".html"));
  row.result["comparison"] = nlohmann::json::parse(comparison.to_json());
}

/// Decodes greedily. Keeps the logits of the prompt and of each later step.
void answer(Row& row, const Config& config, const Job& job) {
  std::vector<int64_t> input = job.prompt.tokens, tokens;
  auto caches =
      llama::make_caches(config, std::ssize(input) + job.prompt.new_tokens);
  std::ofstream file(job.folder / (row.label + ".f32"), std::ios::binary);
  for (int64_t position = 0; std::ssize(tokens) < job.prompt.new_tokens;) {
    const auto logits =
        row.model(torch::tensor(input).unsqueeze(0), position, caches)[0];
    file.write(
        static_cast<const char*>(logits.const_data_ptr()),
        static_cast<std::streamsize>(logits.nbytes()));
    position += std::ssize(input);
    input = {logits[-1].argmax().item<int64_t>()};
    tokens.push_back(input[0]);
    if (job.prompt.stop_tokens.contains(input[0])) {
      break;
    }
  }
  TORCH_CHECK(file.flush(), job.folder.string(), ": cannot be written");
  row.result["tokens"] = tokens;
}

/// Decodes the last of the job's `cache_tokens`, after one prefill in float.
/// The rows take turns, so that a busy moment slows all alike.
void measure_steps(
    std::vector<Row>& rows, const Config& config, const Job& job) {
  using Clock = std::chrono::steady_clock;
  const int64_t end = job.cache_tokens, first = end - job.timing_rounds - 1;
  const auto text = torch::cat(job.scoring, 1);
  const auto tokens = text.repeat({1, end / text.size(1) + 1});
  std::cerr << "prefilling " << first << " tokens\n";
  std::vector<Caches> caches = {llama::make_caches(config, end)};
  llama::prefill(rows[0].model, tokens.slice(1, 0, first), caches[0]);
  while (caches.size() < rows.size()) {
    caches.push_back(branch(caches[0], config, first, end));
  }

  std::cerr << "decoding\n";
  for (int64_t position = first; position < end; ++position) {
    for (size_t i = 0; i < rows.size(); ++i) {
      const auto start = Clock::now();
      rows[i].model(tokens.narrow(1, position, 1), position, caches[i]);
      const std::chrono::duration<double> elapsed = Clock::now() - start;
      // The first step also encodes the floats of the prefill.
      if (position > first) {
        rows[i].result["seconds"].push_back(elapsed.count());
      }
    }
  }

  for (Row& row : rows) {
    const auto usage = attnquant::cache_usage(*row.model);
    row.result["cache_bytes"] =
        llama::float_bytes(config, end) - usage.float_bytes + usage.bytes;
    std::ofstream(job.folder / (row.label + ".txt"))
        << attnquant::summary(*row.model) << '\n'
        << usage;
  }
}

void run(const Job& job) {
  const auto checkpoint = llama::read_checkpoint(job.model);
  const Config& config = checkpoint.config;
  std::vector<Row> rows;
  const auto add_row = [&](const std::string& label) -> Row& {
    rows.push_back({label, examples::make_model<LanguageModel>(checkpoint)});
    return rows.back();
  };

  // Without a recipe the quantizers are off, and the caches hold floats.
  add_row("float");
  for (const auto& [label, file] : job.recipes) {
    const auto recipe = file.empty() ? attnquant::Recipe::preset(label)
                                     : attnquant::Recipe::load(file);
    quantize_and_compare(add_row(label), recipe, config, job);
  }
  if (job.search_bits > 0) {
    const auto recipe = search(rows[0].model, config, job);
    quantize_and_compare(add_row("searched"), recipe, config, job);
  }
  measure_steps(rows, config, job);

  auto results = nlohmann::json::array();
  for (Row& row : rows) {
    answer(row, config, job);
    row.result["label"] = row.label;
    results.push_back(row.result);
  }
  examples::write_json(
      job.folder / "results.json", {{"version", 1}, {"scores", results}});
}

} // namespace

int main(int argc, char** argv) {
  return examples::run_job(argc, argv, run);
}
