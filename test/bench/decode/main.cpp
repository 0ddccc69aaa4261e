// Decodes the same tokens with each form of the model, after one shared
// prefill, and records the time, the memory and the error of each.

#include <ATen/Parallel.h>
#include <attnquant/attnquant.h>
#include <dlfcn.h>
#include <malloc.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <iostream>
#include <map>
#include <string>

#include "common/job.h"
#include "common/json_file.h"
#include "common/scoring.h"
#include "form.h"

namespace decode {
namespace {

/// Its quantizers stand at the product, so it calibrates. While they are off it
/// is the quickest float form, so it prefills.
constexpr const char* kPlainForm = "unrepeated";

/// A form, in float or under a recipe.
struct Contender {
  std::string form;
  std::string recipe;

  auto operator<=>(const Contender&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Contender, form, recipe)

/// What plan.py adds to a job. The first contender's logits are the reference.
struct Race {
  /// The tokens in the cache after the last step.
  int64_t context = 0;
  int64_t steps = 0;
  int64_t tokens_per_step = 0;
  std::vector<Contender> contenders;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(
    Race, context, steps, tokens_per_step, contenders)

std::unique_ptr<Form> load_form(
    const std::string& name, const llama::Checkpoint& checkpoint) {
  const auto path = std::filesystem::canonical("/proc/self/exe")
                        .replace_filename(name + ".form");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* factory = library ? dlsym(library, "make_form") : nullptr;
  TORCH_CHECK(factory, dlerror());
  std::unique_ptr<Form> form;
  reinterpret_cast<decltype(&make_form)>(factory)(checkpoint, form);
  return form;
}

/// Without the memory that malloc holds for later.
int64_t resident_bytes() {
  malloc_trim(0);
  int64_t mapped = 0, pages = 0;
  TORCH_CHECK(
      std::ifstream("/proc/self/statm") >> mapped >> pages,
      "/proc/self/statm cannot be read");
  return pages * sysconf(_SC_PAGESIZE);
}

/// The mean over the tokens.
double kl_divergence(const at::Tensor& reference, const at::Tensor& logits) {
  const auto p = reference.log_softmax(-1, at::kDouble);
  const auto q = logits.log_softmax(-1, at::kDouble);
  return (p.exp() * (p - q)).sum(-1).mean().item<double>();
}

class Bench {
 public:
  explicit Bench(const examples::Job& job)
      : job_(job),
        checkpoint_(llama::read_checkpoint(job.model)),
        tokens_(job.scoring.at(0)) {
    for (const auto& recipe : job.recipes) {
      calibrate(recipe.label, recipe.file);
    }
    std::cerr << "prefilling " << tokens_.size(1) << " tokens\n";
    history_ = form_of({kPlainForm, "float"}).prefill(tokens_);
  }

  nlohmann::json run(const Race& race) {
    std::cerr << race.steps << " steps of " << race.tokens_per_step
              << ", up to " << race.context << " tokens\n";
    const int64_t first = race.context - race.steps * race.tokens_per_step;
    std::vector<nlohmann::json> rows;
    rows.reserve(race.contenders.size());
    for (const Contender& contender : race.contenders) {
      rows.push_back(start(contender, first, race.context));
    }
    std::vector<int64_t> decoded_before;
    decoded_before.reserve(rows.size());
    for (const Contender& contender : race.contenders) {
      decoded_before.push_back(usage(contender).decoded_calls);
    }
    for (int64_t position = first; position < race.context;
         position += race.tokens_per_step) {
      take_turns(race, position, rows);
    }
    for (size_t i = 0; i < rows.size(); ++i) {
      const auto held = usage(race.contenders[i]);
      rows[i]["cache_bytes"] =
          llama::float_bytes(checkpoint_.config, race.context) -
          held.float_bytes + held.bytes;
      rows[i]["decoded_calls"] = held.decoded_calls - decoded_before[i];
      form_of(race.contenders[i]).stop();
    }
    return {{"context", race.context}, {"rows", rows}};
  }

 private:
  void calibrate(const std::string& label, const std::filesystem::path& file) {
    std::cerr << "calibrating " << label << '\n';
    const auto form = load_form(kPlainForm, checkpoint_);
    const auto recipe = file.empty() ? attnquant::Recipe::preset(label)
                                     : attnquant::Recipe::load(file);
    attnquant::quantize(
        form->module(), recipe, [&] { form->prefill(job_.calibration.at(0)); });
    attnquant::save_state(form->module(), job_.state_file(label));
  }

  Form& form_of(const Contender& contender) {
    auto& form = forms_[contender];
    if (!form) {
      form = load_form(contender.form, checkpoint_);
      if (contender.recipe != "float") {
        attnquant::load_state(
            form->module(), job_.state_file(contender.recipe));
      }
    }
    return *form;
  }

  attnquant::CacheUsage usage(const Contender& contender) {
    return attnquant::cache_usage(form_of(contender).module());
  }

  /// Brings a contender to `position`. The last step is decoded, so that the
  /// memory includes whatever a step keeps.
  nlohmann::json start(
      const Contender& contender, int64_t position, int64_t capacity) {
    Form& form = form_of(contender);
    const int64_t before = resident_bytes();
    form.start(history_, position - 1, capacity);
    form.step(tokens_.narrow(1, position - 1, 1), position - 1);
    nlohmann::json row = contender;
    row["resident_bytes"] = resident_bytes() - before;
    return row;
  }

  void take_turns(
      const Race& race, int64_t position, std::vector<nlohmann::json>& rows) {
    using Clock = std::chrono::steady_clock;
    const auto tokens = tokens_.narrow(1, position, race.tokens_per_step);
    std::vector<at::Tensor> logits(rows.size());
    // In a new order each time, so that none always follows the same other.
    const auto order = at::randperm(std::ssize(rows));
    for (int64_t turn = 0; turn < order.size(0); ++turn) {
      const auto i = order[turn].item<int64_t>();
      Form& form = form_of(race.contenders[i]);
      const auto start = Clock::now();
      logits[i] = form.step(tokens, position);
      const std::chrono::duration<double> elapsed = Clock::now() - start;
      rows[i]["seconds"].push_back(elapsed.count());
    }
    for (size_t i = 0; i < rows.size(); ++i) {
      rows[i]["kl_divergences"].push_back(kl_divergence(logits[0], logits[i]));
      rows[i]["logit_hashes"].push_back(examples::hash_bytes(logits[i]));
    }
  }

  const examples::Job& job_;
  llama::Checkpoint checkpoint_;
  at::Tensor tokens_;
  History history_;
  std::map<Contender, std::unique_ptr<Form>> forms_;
};

void measure(const examples::Job& job) {
  const auto races = examples::read_json(
      job.folder / "job.json", [](const nlohmann::json& json) {
        return json.at("races").get<std::vector<Race>>();
      });
  torch::manual_seed(0);
  Bench bench(job);
  auto results = nlohmann::json::array();
  for (const Race& race : races) {
    results.push_back(bench.run(race));
  }
  examples::write_json(
      job.folder / "result.json",
      {{"version", 1}, {"threads", at::get_num_threads()}, {"races", results}});
}

} // namespace
} // namespace decode

int main(int argc, char** argv) {
  return examples::run_job(argc, argv, decode::measure);
}
