// Small models and assertions that the runtime's tests share. It is
// precompiled.
#pragma once

#include <attnquant/attnquant.h>

#include <gtest/gtest.h>
#include <torch/cuda.h>
#include <torch/nn/cloneable.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/serialize.h>
#include <torch/version.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

namespace attnquant::test {

using torch::Tensor;

/// Whether this is that release of LibTorch 2, or a later one.
constexpr bool is_torch_from(int minor) {
  return TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= minor;
}

/// One quantizer, configured by the `cfg` of a recipe file.
struct Single : torch::nn::Module {
  Single() = default;
  Single(
      const std::string& cfg,
      const std::vector<Tensor>& batches = {},
      const std::string& layout = "");

  TensorQuantizer quantizer{*this, "k_bmm_quantizer"};
};

Recipe recipe_for_all(const std::string& cfg);

/// Attention as the tool leaves it.
struct AttentionImpl : torch::nn::Cloneable<AttentionImpl> {
  AttentionImpl();
  void reset() override;
  Tensor forward(const Tensor& x);

  torch::nn::Linear qkv{nullptr};
  TensorQuantizer q_bmm_quantizer{*this, "q_bmm_quantizer"};
  TensorQuantizer k_bmm_quantizer{*this, "k_bmm_quantizer"};
  TensorQuantizer v_bmm_quantizer{*this, "v_bmm_quantizer"};
};

/// Two layers, "a" and "b", on inputs [batch, token, 32].
struct Model : torch::nn::Cloneable<Model> {
  Model();
  void reset() override;
  Tensor forward(const Tensor& x);
  void calibrate(const Recipe& recipe, const Tensor& x);

  std::shared_ptr<AttentionImpl> a;
  std::shared_ptr<AttentionImpl> b;
};

/// Seeds the generator, and gives each test a folder.
class Test : public testing::Test {
 protected:
  Test();
  ~Test() override;

  std::filesystem::path path(const std::string& name) const;
  std::filesystem::path write(
      const std::string& name, const std::string& text) const;

 private:
  std::filesystem::path folder_;
};

std::string read(const std::filesystem::path& path);

/// PyPI's LibTorch 2.11 exports a std::filesystem::remove_all that crashes.
void remove_folder(const std::filesystem::path& folder);

/// Eight digits for each float32, and four for a float16 or bfloat16.
Tensor from_hex(
    const std::string& hex,
    const std::string& dtype,
    const std::vector<int64_t>& shape);

/// The same values, in a tensor that only the ATen operators can read.
Tensor for_aten(const Tensor& x);

using PutOnPath = std::function<Tensor(const Tensor&)>;

/// Runs `check` on each SIMD target, on the ATen operators, and on CUDA if
/// there is a GPU. Its argument puts a tensor on that path.
void on_every_path(const std::function<void(const PutOnPath&)>& check);

/// Any NaN equals any NaN.
testing::AssertionResult same_bits(
    const Tensor& actual, const Tensor& expected);

testing::AssertionResult contains(
    const std::string& text, const std::vector<std::string>& parts);

/// Empty if it does not throw.
std::string error_of(const std::function<void()>& action);
std::string warnings_of(const std::function<void()>& action);

} // namespace attnquant::test

#define EXPECT_BITS(...) EXPECT_TRUE(same_bits(__VA_ARGS__))
#define EXPECT_ERROR(action, ...) \
  EXPECT_TRUE(contains(error_of([&] { action; }), {__VA_ARGS__}))
