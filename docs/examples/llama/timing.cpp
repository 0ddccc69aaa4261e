// Times the quantizers of a decoding step, at several lengths of context.
//
// They are too small a part of a step to be found by subtracting a float run.
// So the linker (--wrap) sends the model's calls of TensorQuantizer::operator()
// through a stopwatch.

#include <attnquant/attnquant.h>

#include <chrono>
#include <vector>

#include "common/json_file.h"
#include "decoder.h"

namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

struct QuantizerWork {
  double seconds = 0;
  int64_t values = 0;
};
QuantizerWork work;

} // namespace

// The operator's symbol with libstdc++. CMakeLists.txt reads it from here.
// clang-format off
#define QUANTIZER_CALL "_ZNK9attnquant15TensorQuantizerclERKN2at6TensorESt17basic_string_viewIcSt11char_traitsIcEESt15source_location"
// clang-format on

using QuantizerCall = at::Tensor(
    const attnquant::TensorQuantizer*,
    const at::Tensor&,
    std::string_view,
    std::source_location);
QuantizerCall real_call asm("__real_" QUANTIZER_CALL);
QuantizerCall timed_call asm("__wrap_" QUANTIZER_CALL);

at::Tensor timed_call(
    const attnquant::TensorQuantizer* quantizer,
    const at::Tensor& x,
    std::string_view layout,
    std::source_location caller) {
  const auto start = Clock::now();
  auto result = real_call(quantizer, x, layout, caller);
  work.seconds += seconds_since(start);
  work.values += quantizer->is_enabled() ? x.numel() : 0;
  return result;
}

static void run(const examples::Job& job) {
  constexpr int64_t kShortest = 128, kLongest = 2048;
  const auto checkpoint = llama::read_checkpoint(job.model);
  auto model = examples::make_model<llama::LanguageModel>(checkpoint);
  attnquant::load_state(*model, job.state_file(job.recipes.at(0).label));

  const auto text = torch::cat(job.scoring, 1);
  const auto tokens = text.repeat({1, kLongest / text.size(1) + 1});
  auto caches = llama::make_caches(checkpoint.config, kLongest);
  model->transformer(tokens.narrow(1, 0, kLongest), 0, caches);

  // Each round visits every context, so that a drift of the machine's speed
  // affects all alike. A step decodes the last token of its context again.
  auto steps = nlohmann::json::array();
  for (int round = 0; round < job.timing_rounds; ++round) {
    for (int64_t context = kShortest; context <= kLongest; context *= 2) {
      const auto token = tokens.narrow(1, context - 1, 1);
      work = {};
      const auto start = Clock::now();
      model(token, context - 1, caches);
      TORCH_CHECK(work.values > 0, "no quantizer call reached the stopwatch");
      steps.push_back(
          {{"context", context},
           {"seconds", seconds_since(start)},
           {"quantizer_seconds", work.seconds},
           {"quantized_values", work.values}});
    }
  }
  examples::write_json(
      job.folder / "timing.json", {{"version", 1}, {"steps", steps}});
}

int main(int argc, char** argv) {
  return examples::run_job(argc, argv, run);
}
