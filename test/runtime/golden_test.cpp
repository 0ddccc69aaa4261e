// Outputs of ModelOpt and torch.ao, as bit patterns.
#include "support.h"

#include <nlohmann/json.hpp>

namespace attnquant::test {
namespace {

using Json = nlohmann::json;

Tensor to_tensor(const Json& spec) {
  return from_hex(spec["hex"], spec["dtype"], spec["shape"]);
}

/// The case as an item of `quant_cfg`.
Json to_rule(const Json& test) {
  Json cfg = test["config"];
  if (test["route"] == "torch_ao") {
    const std::string dtype = cfg["dtype"];
    cfg["num_bits"] = dtype.ends_with("8") ? 8 : 16;
    cfg["unsigned"] = dtype.starts_with("u");
    cfg["calibrator"] =
        cfg["observer"] == "MinMaxObserver"
            ? Json("min_max")
            : Json{
                  {"method", "moving_average"},
                  {"averaging_constant", cfg["averaging_constant"]}};
    for (const char* key : {"dtype", "observer", "averaging_constant"}) {
      cfg.erase(key);
    }
  } else if (test.contains("calibration")) {
    cfg["calibrator"] = test["calibration"];
  }
  return {
      {"quantizer_name", "quantizer"},
      {"enable", cfg.value("enable", true)},
      {"cfg", cfg}};
}

/// Reads the file without the runtime's reader.
std::map<std::string, Tensor> saved_tensors(const std::string& bytes) {
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), 8);
  const Json header = Json::parse(bytes.substr(8, length));
  std::map<std::string, Tensor> tensors;
  for (const auto& [key, entry] : header.items()) {
    if (key.starts_with("quantizer.")) {
      Tensor t = at::empty(entry["shape"].get<std::vector<int64_t>>());
      const size_t begin = entry["data_offsets"][0];
      std::memcpy(t.data_ptr(), &bytes[8 + length + begin], t.nbytes());
      tensors[key.substr(key.find('.') + 1)] = t;
    }
  }
  return tensors;
}

struct Subject : torch::nn::Module {
  TensorQuantizer quantizer{*this, "quantizer"};
  // A recipe must enable something, also where the case does not.
  TensorQuantizer spare{*this, "spare"};
};

class Golden : public Test {
 protected:
  void check(const Json& test, const PutOnPath& place) {
    const auto tensor = [&](const Json& name) {
      return place(to_tensor(golden["tensors"][name.get<std::string>()]));
    };
    const Tensor input = tensor(test["input"]);
    if (input.is_cuda() && test["config"].contains("bias")) {
      return; // A mean depends on the order of summation.
    }
    Subject subject;
    Recipe recipe =
        Recipe::parse(Json{{"quant_cfg", Json::array({to_rule(test)})}}.dump());
    recipe.add({.quantizer_name = "spare", .cfg = Config{.dynamic = true}});
    quantize(subject, recipe, [&] {
      for (const Json& name : test["calib"]) {
        subject.quantizer(tensor(name));
      }
    });
    save_state(subject, path("state"));
    check_state(test, saved_tensors(read(path("state"))));

    Subject loaded;
    load_state(loaded, path("state"));
    // These routes do not fix the sign of a zero.
    const bool by_value =
        test["route"] == "triton_ieee" || test["route"] == "cuda_host";
    const auto plain = [&](const Tensor& t) { return by_value ? t + 0.0 : t; };
    const Tensor expected = plain(to_tensor(test["output"]));
    EXPECT_BITS(plain(subject.quantizer(input)), expected);
    EXPECT_BITS(plain(loaded.quantizer(input)), expected);

    if (test.contains("grad_mask")) {
      const Tensor x = input.detach().requires_grad_();
      const Tensor y = subject.quantizer(x);
      EXPECT_BITS(y, expected);
      y.sum().backward();
      std::string mask;
      for (const Tensor& g : x.grad().flatten().unbind()) {
        mask += std::to_string(g.item<int>());
      }
      EXPECT_EQ(mask, test["grad_mask"].get<std::string>());
    }
  }

  static void check_state(
      const Json& test, std::map<std::string, Tensor> saved) {
    if (test["route"] == "torch_ao") {
      EXPECT_EQ(saved["zero_point"].item<int>(), test["zero_point"].get<int>());
      saved.erase("zero_point");
      saved["scale"] = saved["scale"].reshape({1});
    }
    EXPECT_EQ(saved.size(), test["state"].size());
    for (const auto& [key, spec] : test["state"].items()) {
      EXPECT_BITS(saved[key], to_tensor(spec).to(at::kFloat)) << key;
    }
  }

  const Json golden = Json::parse(read(ATTNQUANT_GOLDEN_FILE));
};

TEST_F(Golden, EveryCaseOnEveryPath) {
  ASSERT_EQ(golden["cases"].size(), 152);
  on_every_path([&](const PutOnPath& place) {
    for (const Json& test : golden["cases"]) {
      SCOPED_TRACE(test["name"].get<std::string>());
      EXPECT_EQ(error_of([&] { check(test, place); }), "");
    }
  });
}

} // namespace
} // namespace attnquant::test
