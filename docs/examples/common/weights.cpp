#include "common/weights.h"

#include <nlohmann/json.hpp>

#include <fstream>
#include <vector>

#include "common/errors.h"

namespace examples {
namespace {

Weights read_tensors(const std::filesystem::path& path) {
  const std::map<std::string, torch::Dtype> dtypes = {
      {"F32", torch::kFloat32},
      {"F16", torch::kFloat16},
      {"BF16", torch::kBFloat16}};

  std::ifstream file(path, std::ios::binary);
  TORCH_CHECK(file, "cannot be opened");
  const uint64_t file_size = std::filesystem::file_size(path);
  uint64_t header_size = 0;
  file.read(reinterpret_cast<char*>(&header_size), sizeof(header_size));
  TORCH_CHECK(
      file && header_size <= file_size - sizeof(header_size),
      "is not a safetensors file");
  std::string header_text(header_size, '\0');
  file.read(header_text.data(), std::ssize(header_text));
  const uint64_t data_start = sizeof(header_size) + header_size;

  auto header = nlohmann::json::parse(header_text);
  header.erase("__metadata__");
  Weights weights;
  for (const auto& [name, entry] : header.items()) {
    const auto dtype = dtypes.find(entry.at("dtype"));
    if (dtype == dtypes.end()) {
      continue;
    }
    const uint64_t begin = entry.at("data_offsets").at(0);
    const uint64_t end = entry.at("data_offsets").at(1);
    TORCH_CHECK(
        begin <= end && end <= file_size - data_start,
        "is truncated: " + name + " lies past its end");
    const auto size = static_cast<int64_t>(end - begin);
    const auto bytes = torch::empty({size}, torch::kUInt8);
    file.seekg(static_cast<std::streamoff>(data_start + begin));
    file.read(static_cast<char*>(bytes.data_ptr()), size);
    TORCH_CHECK(file, "cannot be read");
    const std::vector<int64_t> shape = entry.at("shape");
    weights[name] = bytes.view(dtype->second).view(shape).to(torch::kFloat32);
  }
  return weights;
}

} // namespace

Weights read_safetensors(const std::filesystem::path& path) {
  return naming_file(path, [&] { return read_tensors(path); });
}

void share_weights(torch::nn::Module& model, const Weights& weights) {
  for (auto& parameter : model.named_parameters()) {
    const std::string& name = parameter.key();
    const auto weight = weights.find(name);
    TORCH_CHECK(weight != weights.end(), "the checkpoint has no ", name);
    TORCH_CHECK(
        weight->second.sizes() == parameter->sizes(),
        name + " has the shape ",
        weight->second.sizes(),
        " in the checkpoint, but the configuration needs ",
        parameter->sizes());
    parameter->set_data(weight->second);
  }
}

} // namespace examples
