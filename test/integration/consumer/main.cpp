#include <attnquant/attnquant.h>
#include <torch/nn/module.h>

#include <iostream>

struct Attention : torch::nn::Module {
  at::Tensor forward(at::Tensor q, at::Tensor k, at::Tensor v) {
    auto scores = at::matmul(q, k.transpose(-2, -1));
    return at::matmul(scores.softmax(-1), v);
  }
};

int main() {
  Attention model;
  auto ones = at::ones({1, 2, 4, 8});
  attnquant::quantize(model, attnquant::Recipe::preset("fp8_kv"), [&] {
    model.forward(ones, ones * 2.5, ones * 7.25);
  });
  std::cout << attnquant::summary(model);
}
