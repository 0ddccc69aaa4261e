// What release 0.1.0 (commit c5524e3) wrote and computed. stored/0.1.0 has
// three files for each of its presets:
//
//   NAME.yaml         from Recipe::save
//   NAME.safetensors  from save_state, after Sites::calibrate
//   NAME.json         digests of the outputs and codes under that state
//
// Users hold such files, so never regenerate these, nor change the inputs or
// the digest below. A failure here is a break with that release.
#include "support.h"

#include <nlohmann/json.hpp>

#include <map>
#include <set>

namespace attnquant::test {
namespace {

using Json = nlohmann::json;

const std::map<std::string, at::ScalarType> kDtypes{
    {"bfloat16", at::kBFloat16},
    {"float16", at::kHalf},
    {"float32", at::kFloat}};

uint64_t fnv1a(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) {
    hash = (hash ^ byte) * 0x100000001b3;
  }
  return hash;
}

/// Covers the dtype, the shape and every bit.
std::string digest(const Tensor& x, const char* dtype = nullptr) {
  const Tensor host = x.cpu().resolve_neg().contiguous();
  std::string bytes = dtype ? dtype : c10::toString(x.scalar_type());
  for (const int64_t size : x.sizes()) {
    bytes += " " + std::to_string(size);
  }
  bytes.append(static_cast<const char*>(host.const_data_ptr()), host.nbytes());
  std::ostringstream text;
  text << std::hex << fnv1a(bytes);
  return text.str();
}

Json digests(const Encoded& encoded) {
  const bool lacks_dtype =
      !is_torch_from(7) && encoded.scale.dtype() == at::kByte;
  Json all{
      {"codes", digest(encoded.codes)},
      {"scale",
       digest(encoded.scale, lacks_dtype ? "Float8_e8m0fnu" : nullptr)}};
  if (encoded.zero_point.defined()) {
    all["zero_point"] = digest(encoded.zero_point);
  }
  if (encoded.tensor_scale.defined()) {
    all["tensor_scale"] = digest(encoded.tensor_scale);
  }
  if (encoded.scale_divides) {
    all["scale_divides"] = true;
  }
  return all;
}

/// Integers over 4096, which float32 holds exactly, so they are the same on
/// every machine. Rows differ in size, channels in offset, and a few channels
/// are large. Each batch is wider than the one before.
Tensor input(const std::string& name, int64_t batch) {
  const std::map<std::string, std::vector<int64_t>> shapes{
      {"up.weight_quantizer", {16, 64}}, {"up.bias_quantizer", {16}}};
  // int4_kv keeps 11 of these 24 tokens exact.
  const std::vector<int64_t> shape = shapes.contains(name)
                                         ? shapes.at(name)
                                         : std::vector<int64_t>{2, 2, 24, 64};
  uint64_t state = fnv1a(name) + batch;
  std::vector<float> values;
  for (int64_t i = 0; i < c10::multiply_integers(shape); ++i) {
    state = state * 6364136223846793005 + 1442695040888963407;
    const int64_t noise = static_cast<int64_t>(state >> 53) - 1024;
    const int64_t row = i / 64;
    const int64_t channel = i % 64;
    const int64_t size = (1 + row % 5) * (channel % 29 == 3 ? 8 : 1);
    const int64_t offset = (channel % 7 - 2) * 301;
    values.push_back(
        static_cast<float>(noise * size * (2 + batch) + offset) / 4096);
  }
  return at::tensor(values).view(shape);
}

/// It follows the two batches of calibration, so static ranges clip it.
Tensor test_input(const std::string& name, const std::string& dtype) {
  return input(name, 2).to(kDtypes.at(dtype));
}

/// Each kind of quantizer that the tool adds. They are called one by one,
/// because the bits of a product depend on the machine.
struct Sites : torch::nn::Module {
  Tensor call(const std::string& name, const Tensor& x) const {
    // An int32 bias takes its scale from the rest of the layer.
    return name == "up.bias_quantizer" ? up.bias(x) : quantizers.at(name)(x);
  }

  void calibrate(const Recipe& recipe) {
    quantize(*this, recipe, [&] {
      for (const int64_t batch : {0, 1}) {
        for (const auto& [name, quantizer] : quantizers) {
          call(name, input(name, batch));
        }
      }
    });
  }

  std::map<std::string, TensorQuantizer> by_name() const {
    const auto all = named_quantizers(*this);
    return {all.begin(), all.end()};
  }

  TensorQuantizer q{*this, "q_bmm_quantizer"};
  TensorQuantizer k{*this, "k_bmm_quantizer"};
  TensorQuantizer v{*this, "v_bmm_quantizer"};
  TensorQuantizer scores{*this, "scores_quantizer"};
  TensorQuantizer p{*this, "p_bmm_quantizer"};
  TensorQuantizer context{*this, "context_quantizer"};
  LayerQuantizers up{*this, "up", Layer::kLinear};
  const std::map<std::string, TensorQuantizer> quantizers = by_name();
};

/// Read without the runtime, whose reader is under test.
std::map<std::string, Tensor> tensors_in(const std::filesystem::path& path) {
  const std::string bytes = read(path);
  uint64_t size = 0;
  bytes.copy(reinterpret_cast<char*>(&size), sizeof size);
  Json header = Json::parse(bytes.substr(sizeof size, size));
  header.erase("__metadata__");
  std::map<std::string, Tensor> tensors;
  for (const auto& [key, entry] : header.items()) {
    const Tensor table =
        at::zeros(entry.at("shape").get<std::vector<int64_t>>());
    const size_t offset = entry.at("data_offsets").at(0);
    bytes.copy(
        static_cast<char*>(table.data_ptr()),
        table.nbytes(),
        sizeof size + size + offset);
    tensors[key] = table;
  }
  return tensors;
}

class Stored : public Test {
 protected:
  void SetUp() override {
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      presets.insert(entry.path().stem().string());
    }
    ASSERT_FALSE(presets.empty()) << folder;
  }

  /// Returns the digests for that state, by quantizer and dtype. They leave out
  /// the quantizers that returned their input.
  Json load(const std::string& preset) {
    load_state(sites, folder / (preset + ".safetensors"));
    return Json::parse(read(folder / (preset + ".json")));
  }

  Recipe recipe(const std::string& preset) const {
    return Recipe::load(folder / (preset + ".yaml"));
  }

  const std::filesystem::path folder = ATTNQUANT_STORED_FOLDER "/0.1.0";
  std::set<std::string> presets;
  Sites sites;
};

TEST_F(Stored, StatesGiveTheReleasedBits) {
  ASSERT_EQ(sites.quantizers.size(), 10);
  for (const std::string& preset : presets) {
    const Json released = load(preset);
    for (const auto& [name, quantizer] : sites.quantizers) {
      for (const auto& [dtype, type] : kDtypes) {
        SCOPED_TRACE(preset + " " + name + " " + dtype);
        const Tensor x = test_input(name, dtype);
        const std::string expected =
            released.contains(name)
                ? released.at(name).at(dtype).at("output").get<std::string>()
                : digest(x);
        on_every_path([&](const PutOnPath& put) {
          EXPECT_EQ(digest(sites.call(name, put(x))), expected);
        });
      }
    }
  }
}

TEST_F(Stored, StatesGiveTheReleasedCodes) {
  int checked = 0;
  for (const std::string& preset : presets) {
    const Json released = load(preset);
    for (const auto& [name, by_dtype] : released.items()) {
      const TensorQuantizer& quantizer = sites.quantizers.at(name);
      for (const auto& [dtype, expected] : by_dtype.items()) {
        if (!expected.contains("encoded")) {
          continue;
        }
        SCOPED_TRACE(preset + " " + name + " " + dtype);
        const Tensor x = test_input(name, dtype);
        on_every_path([&](const PutOnPath& put) {
          const Encoded encoded = encode(quantizer, put(x));
          EXPECT_EQ(digests(encoded), expected.at("encoded"));
          // Adding 0 turns -0, which has no integer code, into 0.
          EXPECT_BITS(decode(quantizer, encoded) + 0, quantizer(x) + 0);
          ++checked;
        });
      }
    }
  }
  EXPECT_GT(checked, 0);
}

TEST_F(Stored, RecipesEqualThePresets) {
  for (const std::string& preset : presets) {
    SCOPED_TRACE(preset);
    const Recipe stored = recipe(preset);
    const Recipe today = Recipe::preset(preset);
    EXPECT_TRUE(stored.default_config() == today.default_config());
    ASSERT_EQ(stored.rules().size(), today.rules().size());
    for (size_t i = 0; i < stored.rules().size(); ++i) {
      const Rule& was = stored.rules()[i];
      const Rule& is = today.rules()[i];
      EXPECT_EQ(is.quantizer_name, was.quantizer_name);
      EXPECT_EQ(is.enable, was.enable);
      EXPECT_EQ(is.optional, was.optional);
      EXPECT_TRUE(is.cfg == was.cfg) << "rule " << i << " of\n"
                                     << today.to_yaml();
    }
  }
}

TEST_F(Stored, RecipesCalibrateToTheReleasedStatistics) {
  for (const std::string& preset : presets) {
    SCOPED_TRACE(preset);
    sites.calibrate(recipe(preset));
    save_state(sites, path("state"));
    const auto today = tensors_in(path("state"));
    const auto stored = tensors_in(folder / (preset + ".safetensors"));
    EXPECT_EQ(today.size(), stored.size());
    for (const auto& [key, expected] : stored) {
      SCOPED_TRACE(key);
      ASSERT_TRUE(today.contains(key));
      const Tensor& actual = today.at(key);
      // LibTorch may round a mean in another way, and the range follows it.
      if (stored.contains(key.substr(0, key.rfind('.')) + "._bias_value")) {
        ASSERT_EQ(actual.sizes(), expected.sizes());
        EXPECT_TRUE(actual.allclose(expected, 1e-6, 1e-6));
      } else {
        EXPECT_BITS(actual, expected);
      }
    }
  }
}

} // namespace
} // namespace attnquant::test
