#include "evaluate.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <fstream>
#include <iostream>

#include "common/json_file.h"
#include "common/scoring.h"

namespace llama {
namespace {

struct Generation {
  std::vector<int64_t> tokens;
  /// [token, vocab_size]: the prompt's rows, and one for each later step.
  at::Tensor logits;
};

/// Prefills the job's prompt, and then decodes greedily, a token at a time.
Generation generate(const Decoder& decoder, const examples::Job& job) {
  std::vector<int64_t> tokens;
  std::vector<at::Tensor> logits;
  std::vector<int64_t> input = job.prompt.tokens;
  int64_t position = 0;
  while (std::ssize(tokens) < job.prompt.new_tokens) {
    const auto ids = at::tensor(input, at::kLong).unsqueeze(0);
    logits.push_back(decoder.forward(ids, position)[0]);
    position += ids.size(1);
    const auto next = logits.back()[-1].argmax().item<int64_t>();
    tokens.push_back(next);
    if (job.prompt.stop_tokens.contains(next)) {
      break;
    }
    input = {next};
  }
  return {tokens, at::cat(logits)};
}

void save_floats(const at::Tensor& tensor, const std::filesystem::path& path) {
  std::ofstream file(path, std::ios::binary);
  file.write(
      static_cast<const char*>(tensor.const_data_ptr()),
      static_cast<std::streamsize>(tensor.nbytes()));
  TORCH_CHECK(file.flush(), path.string(), ": cannot be written");
}

} // namespace

int64_t cache_capacity(const examples::Job& job) {
  return std::max<int64_t>(
      job.scoring.at(0).size(1),
      std::ssize(job.prompt.tokens) + job.prompt.new_tokens);
}

void evaluate(
    const std::string& name,
    const std::vector<Decoder>& decoders,
    const examples::Job& job) {
  std::vector<examples::Candidate> candidates;
  candidates.reserve(decoders.size());
  for (const Decoder& decoder : decoders) {
    candidates.push_back({decoder.label, [&](const at::Tensor& window) {
                            return decoder.forward(window, 0);
                          }});
  }
  auto scores = examples::score(candidates, job.scoring);
  for (size_t i = 0; i < decoders.size(); ++i) {
    std::cerr << "generating with " << decoders[i].label << '\n';
    const auto generation = generate(decoders[i], job);
    scores[i]["tokens"] = generation.tokens;
    scores[i]["logit_hashes"].push_back(
        examples::hash_bytes(generation.logits));
    save_floats(
        generation.logits,
        job.folder / (name + "-" + decoders[i].label + ".f32"));
  }
  examples::write_json(
      job.folder / (name + ".json"), {{"version", 1}, {"scores", scores}});
}

} // namespace llama
