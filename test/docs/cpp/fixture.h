// The names that any C++ sample may use.
#pragma once

#include "model.h"

#include <attnquant/attnquant.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <iostream>

/// Seeds the generator, moves to an empty folder, and fails on a warning.
class CleanTest : public testing::Test, c10::WarningHandler {
 protected:
  CleanTest() {
    torch::manual_seed(0);
    const char* name =
        testing::UnitTest::GetInstance()->current_test_info()->name();
    std::filesystem::create_directory(name);
    std::filesystem::current_path(name);
  }
  ~CleanTest() override {
    std::filesystem::current_path("..");
  }

 private:
  void process(const c10::Warning& warning) override {
    ADD_FAILURE() << warning.msg();
  }

  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

class Sample : public CleanTest {
 protected:
  static torch::Tensor random_tokens() {
    return torch::randint(gpt::kVocabulary, {1, 512}, torch::kLong);
  }

  /// Expects the recipe to change the logits, and to keep them finite.
  void apply(const attnquant::Recipe& applied) {
    attnquant::reset_quantizers(*model);
    const torch::Tensor exact = model->forward(test_batch);
    attnquant::quantize(*model, applied, loop);
    const torch::Tensor rounded = model->forward(test_batch);
    EXPECT_FALSE(rounded.equal(exact));
    EXPECT_TRUE(rounded.isfinite().all().item<bool>());
  }

  std::shared_ptr<gpt::Model> model = std::make_shared<gpt::Model>();
  std::vector<torch::Tensor> calibration_batches = {
      random_tokens(), random_tokens()};
  torch::Tensor test_batch = random_tokens();
  attnquant::Recipe recipe = attnquant::Recipe::preset("fp8_kv");

  std::function<void()> loop = [this] {
    for (const torch::Tensor& batch : calibration_batches) {
      model->forward(batch);
    }
  };
  /// Two steps of a decoder, whose keys grow by one token.
  std::function<torch::Tensor()> run = [this] {
    const torch::Tensor first = model->forward(test_batch.slice(1, 0, -1));
    const torch::Tensor second = model->forward(test_batch);
    return torch::stack({first.select(1, -1), second.select(1, -1)}, 1);
  };
};
