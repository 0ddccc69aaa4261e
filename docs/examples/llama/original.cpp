// Runs the model as it was written, and saves its logits.

#include <fstream>

#include "decoder.h"

static void save_floats(
    const torch::Tensor& tensor, const std::filesystem::path& path) {
  std::ofstream file(path, std::ios::binary);
  file.write(
      static_cast<const char*>(tensor.const_data_ptr()),
      static_cast<std::streamsize>(tensor.nbytes()));
  TORCH_CHECK(file.flush(), path.string(), ": cannot be written");
}

static void run(const examples::Job& job) {
  const auto checkpoint = llama::read_checkpoint(job.model);
  const auto decoder = llama::make_decoder(
      "float",
      examples::make_model<llama::LanguageModel>(checkpoint),
      llama::make_caches(checkpoint.config, llama::cache_capacity(job)));
  llama::evaluate("original", {decoder}, job);
  save_floats(llama::generate(decoder, job).logits, job.folder / "logits.f32");
}

int main(int argc, char** argv) {
  return examples::run_job(argc, argv, run);
}
