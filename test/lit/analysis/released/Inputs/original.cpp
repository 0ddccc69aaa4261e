#include <torch/torch.h>

namespace released {

using torch::Tensor;
namespace F = torch::nn::functional;

struct Decoder : torch::nn::Cloneable<Decoder> {
  void reset() override {
    qkv = register_module("c_attn", torch::nn::Linear(64, 192));
    out = register_module("out", torch::nn::Linear(64, 64));
  }

  Tensor forward(Tensor x) {
    auto parts = qkv(x).chunk(3, -1);
    keys = torch::cat({keys, parts[1]}, -2);
    values = torch::cat({values, parts[2]}, -2);
    auto scores = torch::matmul(parts[0], keys.transpose(-2, -1)) * 0.125;
    return out->forward(torch::matmul(scores.softmax(-1), values));
  }

  torch::nn::Linear qkv{nullptr}, out{nullptr};
  Tensor keys, values;
};

class Encoder : public torch::nn::Module {
 public:
  Tensor forward(Tensor x, Tensor k, Tensor v) {
    auto q = F::linear(stem(x), weight, bias);
    auto scores = torch::einsum("bqhd,bkhd->bhqk", {q, k});
    return torch::einsum("bhqk,bkhd->bqhd", {scores.softmax(-1), v});
  }

 private:
  torch::nn::Conv2d stem = register_module("stem", torch::nn::Conv2d(8, 8, 1));
  Tensor weight = register_parameter("weight", torch::ones({64, 64}));
  Tensor bias = register_parameter("bias", torch::zeros(64));
};

struct NoSoftmax : torch::nn::Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.mT()).relu().matmul(v); }
};

} // namespace released
