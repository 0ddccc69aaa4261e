#include "common/job.h"

#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include <iostream>

#include "common/errors.h"
#include "common/json_file.h"

namespace examples {

std::vector<at::Tensor> parse_windows(const nlohmann::json& json) {
  std::vector<at::Tensor> windows;
  for (const auto& window : json) {
    const auto ids = window.get<std::vector<int64_t>>();
    windows.push_back(at::tensor(ids, at::kLong).unsqueeze(0));
  }
  return windows;
}

namespace {

Job parse_job(const nlohmann::json& json) {
  TORCH_CHECK(json.at("version") == 1, "is not of version 1");
  Job job;
  job.model = json.at("model").get<std::string>();
  job.calibration = parse_windows(json.at("calibration"));
  job.scoring = parse_windows(json.at("scoring"));
  for (const auto& recipe : json.at("recipes")) {
    job.recipes.push_back(
        {recipe.at("label"), recipe.at("file").get<std::string>()});
  }
  job.timing_rounds = json.at("timing_rounds");
  job.cache_tokens = json.value("cache_tokens", int64_t{0});
  job.search_bits = json.value("search_bits", 0.0);
  if (const auto& prompt = json.at("prompt"); !prompt.is_null()) {
    prompt.at("tokens").get_to(job.prompt.tokens);
    prompt.at("new_tokens").get_to(job.prompt.new_tokens);
    prompt.at("stop_tokens").get_to(job.prompt.stop_tokens);
  }
  return job;
}

} // namespace

int run_job(int argc, char** argv, const std::function<void(const Job&)>& run) {
  try {
    TORCH_CHECK(argc == 2, "usage: ", argv[0], " JOB_FOLDER");
    const std::filesystem::path folder = argv[1];
    Job job = read_json(folder / "job.json", parse_job);
    job.folder = folder;
    const c10::NoGradGuard no_grad;
    run(job);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << message_of(error) << '\n';
    return 2;
  }
}

} // namespace examples
