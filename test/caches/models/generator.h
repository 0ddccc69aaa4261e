// What the test knows of a model.
#pragma once

#include <torch/torch.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

using torch::Tensor;

constexpr int64_t kWidth = 32, kChannels = 64, kHeads = 6, kKvHeads = 2;
constexpr int64_t kBatch = 3, kLayers = 2;
/// The longest prompt fits every buffer. Its continuation overflows those of
/// `kTightCapacity`.
constexpr int64_t kTightCapacity = 100, kCapacity = 112;

/// A prompt and then single tokens, each [batch, token, kWidth].
using Steps = std::vector<Tensor>;
using Emit = std::function<void(const Tensor&)>;

/// Layers all read the same input, and their results are added. If one fed the
/// next, a difference in the last digits could flip a code, and the test would
/// have to allow for much more.
struct Generator : torch::nn::Module {
  /// Starts a new sequence, and emits each step's result.
  virtual void generate(const Steps& steps, const Emit& emit) = 0;
};

/// A cache that code outside the models can write to.
struct OpenCache {
  Tensor keys, values;
  int64_t length = 0;
};

using Catalog = std::map<std::string, std::unique_ptr<Generator> (*)()>;
