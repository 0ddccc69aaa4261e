// A class with buffers for each layer, cleared by zero_. After the prompt they
// are exported, cleared and restored. Heads are tiled by repeat.
#pragma once

#include "parts.h"

namespace cache_models::transported {

class Cache {
 public:
  Cache() {
    for (int64_t i = 0; i < kLayers; ++i) {
      layers_.push_back(
          {torch::zeros({kBatch, kKvHeads, kCapacity, kChannels}),
           torch::zeros({kBatch, kKvHeads, kCapacity, kChannels})});
    }
  }

  void clear() {
    for (Layer& layer : layers_) {
      layer.k.zero_();
      layer.v.zero_();
    }
  }

  void write(size_t index, int64_t start, const Tensor& k, const Tensor& v) {
    Layer& layer = layers_.at(index);
    TORCH_CHECK(k.dtype() == layer.k.dtype() && k.device() == layer.k.device());
    const Slice batch(0, k.size(0)), tokens(start, start + k.size(2));
    auto k_rows = layer.k.index({batch, Slice(), tokens, Slice()});
    auto v_rows = layer.v.index({batch, Slice(), tokens, Slice()});
    k_rows.copy_(k);
    v_rows.copy_(v);
  }

  std::pair<Tensor, Tensor> read(
      size_t index, int64_t batch, int64_t end) const {
    const Layer& layer = layers_.at(index);
    return {
        layer.k.index({Slice(0, batch), Slice(), Slice(0, end)}).contiguous(),
        layer.v.index({Slice(0, batch), Slice(), Slice(0, end)}).contiguous()};
  }

  std::pair<Tensor, Tensor> send(int64_t length) const {
    std::vector<Tensor> keys, values;
    for (const Layer& layer : layers_) {
      keys.push_back(layer.k.slice(2, 0, length).to(torch::kCPU).contiguous());
      values.push_back(
          layer.v.slice(2, 0, length).to(torch::kCPU).contiguous());
    }
    return {torch::stack(keys), torch::stack(values)};
  }

  void receive(const Tensor& keys, const Tensor& values) {
    for (int64_t i = 0; i < kLayers; ++i) {
      Layer& layer = layers_[i];
      layer.k.slice(2, 0, keys.size(3)).copy_(keys[i].to(layer.k.device()));
      layer.v.slice(2, 0, keys.size(3)).copy_(values[i].to(layer.v.device()));
    }
  }

 private:
  struct Layer {
    Tensor k, v;
  };
  std::vector<Layer> layers_;
};

struct Attention : Projections {
  Attention() : Projections(kKvHeads) {}

  Tensor forward(const Tensor& x, Cache& cache, size_t layer, int64_t start) {
    const auto end = start + x.size(1);
    auto q = rotate(split(wq(x)), start);
    cache.write(layer, start, rotate(split(wk(x)), start), split(wv(x)));
    auto [k, v] = cache.read(layer, x.size(0), end);
    k = k.repeat({1, groups, 1, 1});
    v = v.repeat({1, groups, 1, 1});
    auto scores = torch::matmul(q, k.transpose(-2, -1)) * scale;
    auto weights = (scores + causal(x.size(1), end)).softmax(-1);
    return join(torch::matmul(weights, v));
  }
};

struct Model : Generator {
  void generate(const Steps& steps, const Emit& emit) override {
    cache.clear();
    int64_t position = 0;
    for (const Tensor& x : steps) {
      Tensor sum = torch::zeros({});
      for (size_t i = 0; i < layers.size(); ++i) {
        sum = sum + layers[i]->forward(x, cache, i, position);
      }
      if (position == 0) {
        const auto [keys, values] = cache.send(x.size(1));
        cache.clear();
        cache.receive(keys, values);
      }
      position += x.size(1);
      emit(sum);
    }
  }

  std::vector<std::shared_ptr<Attention>> layers = add_layers<Attention>(*this);
  Cache cache;
};

} // namespace cache_models::transported
