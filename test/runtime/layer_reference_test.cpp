// Layers as ModelOpt and torch.ao quantize them; see layer_reference.py.
#include "support.h"

#include <nlohmann/json.hpp>

namespace attnquant::test {
namespace {

namespace nn = torch::nn;
using Json = nlohmann::json;

Recipe recipe_of(const std::string& scheme) {
  const auto parts = [](const std::string& input, const std::string& weight) {
    return "quant_cfg:\n- {regex: input, cfg: " + input +
           "}\n- {regex: weight, cfg: " + weight + "}\n";
  };
  const std::string int8 = "{num_bits: 8}";
  const std::map<std::string, Recipe> recipes{
      {"modelopt fp8",
       Recipe::parse(parts("{num_bits: e4m3}", "{num_bits: e4m3}"))},
      {"modelopt int8", Recipe::parse(parts(int8, "{axis: 0}"))},
      {"modelopt int4 blocks",
       Recipe::parse(parts(int8, "{num_bits: 4, block_sizes: {-1: 8}}"))},
      {"torch.ao 16a8w", Recipe::preset("16a8w")},
      {"torch.ao 8a8w", Recipe::preset("8a8w")},
      {"torch.ao dynamic int8",
       Recipe::parse(
           parts(
               "{qscheme: affine, type: dynamic}",
               "{qscheme: symmetric, narrow_range: true, axis: 0}") +
           "- {regex: bias, cfg: {num_bits: 32}}")}};
  return recipes.at(scheme);
}

Tensor to_tensor(const Json& spec) {
  return from_hex(spec["hex"], spec["dtype"], spec["shape"]);
}

template <typename Holder>
void check(const std::string& name, Holder layer, Layer kind, int cases = 5) {
  const torch::NoGradGuard no_grad;
  nn::Module owner;
  const LayerQuantizers quantizers{owner, name, kind};
  const Json file = Json::parse(read(ATTNQUANT_LAYER_REFERENCE_FILE));
  const Json& records = file["records"];
  auto record = std::find_if(records.begin(), records.end(), [&](auto& entry) {
    return entry.value("layer", "") == name;
  });
  layer->weight.copy_(to_tensor(record->at("weight")));
  layer->bias.copy_(to_tensor(record->at("bias")));
  const Tensor data = to_tensor(record->at("data"));

  for (++record; record != records.end() && record->contains("scheme");
       ++record, --cases) {
    const std::string scheme = record->at("scheme");
    quantize(owner, recipe_of(scheme), [&] {
      quantizers(layer)(data[0]);
      quantizers(layer)(data[1]);
    });
    const Tensor expected = to_tensor(record->at("output"));
    const Tensor error = (quantizers(layer)(data[2]) - expected).abs();
    const float largest = error.max().item<float>();
    // Another processor may sum in another order, and so cross a midpoint.
    constexpr float kNoise = 1e-6f;
    const float step = record->at("step");
    EXPECT_LE(largest, step + kNoise) << name << ", " << scheme;
    EXPECT_LE(error.gt(kNoise).sum().item<int>(), 2) << name << ", " << scheme;
    std::cout << name << ", " << scheme << ": " << largest << "\n";
  }
  EXPECT_EQ(cases, 0);
}

TEST(LayerReference, AgreesWithModelOptAndTorchAo) {
  check("linear", nn::Linear(16, 6), Layer::kLinear, 6);
  check(
      "conv1d",
      nn::Conv1d(
          nn::Conv1dOptions(4, 4, 3).padding(1).groups(2).padding_mode(
              torch::kReflect)),
      Layer::kConv);
  check(
      "conv2d",
      nn::Conv2d(nn::Conv2dOptions(2, 3, 3).stride(2).padding(1)),
      Layer::kConv);
  check(
      "conv_transpose1d",
      nn::ConvTranspose1d(nn::ConvTranspose1dOptions(4, 3, 3).stride(2)),
      Layer::kConvTranspose);
  check(
      "conv_transpose2d", nn::ConvTranspose2d(2, 3, 2), Layer::kConvTranspose);
}

} // namespace
} // namespace attnquant::test
