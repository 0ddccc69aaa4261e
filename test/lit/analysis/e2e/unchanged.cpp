// Until a recipe is applied, the rewritten program is the original one.
// REQUIRES: runtime
// RUN: %rewrite %s --any-calls
// RUN: grep -q k_bmm_quantizer %t/unchanged.cpp
// RUN: %build %s -o %t/before && %build %t/unchanged.cpp -o %t/after
// RUN: cd %t && ./before before.pt before.pt > before.txt
// RUN: ./after after.pt before.pt > after.txt && diff before.txt after.txt
// RUN: ./before before.pt after.pt > after.txt && diff before.txt after.txt
#include <torch/torch.h>

struct AttentionImpl : torch::nn::Module {
  torch::nn::Linear project = register_module("project", torch::nn::Linear(8, 24));
  torch::Tensor mask = register_buffer("mask", torch::zeros({5, 5}));
  torch::Tensor forward(torch::Tensor x) {
    auto qkv = project(x).chunk(3, -1);
    auto p = (qkv[0].matmul(qkv[1].mT()) + mask).softmax(-1);
    return torch::dropout(p, 0.25, is_training()).matmul(qkv[2]);
  }
};
TORCH_MODULE(Attention);

int main(int, char** paths) {
  torch::manual_seed(1);
  Attention model;
  torch::save(model, paths[1]);
  torch::load(model, paths[2]);
  auto y = model(torch::randn({2, 5, 8}));
  y.sum().backward();
  for (const auto& name : model->named_parameters().keys()) std::cout << name << '\n';
  for (const auto& name : model->named_buffers().keys()) std::cout << name << '\n';
  for (const auto& values : {y.detach(), model->project->weight.grad(), torch::rand({4})})
    std::cout << values.view(torch::kInt32).to(torch::kLong).remainder(65521) << '\n';
}
