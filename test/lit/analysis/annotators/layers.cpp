// RUN: %rewrite %s --ops=linear,conv
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

namespace F = torch::nn::functional;

struct Members : torch::nn::Cloneable<Members> {
  torch::nn::Linear up_{nullptr};
  torch::nn::Conv1d conv{nullptr};
  std::shared_ptr<torch::nn::ConvTranspose2dImpl> grow;
  void reset() override { up_ = register_module("c_fc", torch::nn::Linear(8, 8)); }
  // CHECK: up_quantizers.attach(*this, "c_fc");
  Tensor forward(Tensor x) {
    x = up_(this->up_->forward(x));
    // CHECK: x = up_quantizers(up_)(up_quantizers(this->up_)->forward(x));
    return grow->forward((*conv).forward(x));
    // CHECK: grow_quantizers(grow)->forward(conv_quantizers((*conv)).forward(x));
  }
  // CHECK: attnquant::LayerQuantizers up_quantizers{*this, "c_fc", attnquant::Layer::kLinear};
  // CHECK-NEXT: grow_quantizers{*this, "grow", attnquant::Layer::kConvTranspose};
  // CHECK-NEXT: conv_quantizers{*this, "conv", attnquant::Layer::kConv};
};

struct Functional : Module {
  Tensor w, b, kernel;
  std::optional<Tensor> offset;
  torch::nn::Embedding table{8, 8};
  Tensor forward(Tensor x) {
    x = F::linear(x, w, b);
    // CHECK: w_quantizers.output(F::linear(w_quantizers.input(x), w_quantizers.weight(w), w_quantizers.bias(b)));
    x = F::conv2d(x, kernel, F::Conv2dFuncOptions().bias(b).stride(2));
    // CHECK: kernel_quantizers.output(F::conv2d(kernel_quantizers.input(x), kernel_quantizers.weight(kernel), F::Conv2dFuncOptions().bias(kernel_quantizers.bias(b)).stride(2)));
    x = torch::conv2d(x, kernel, offset);
    // CHECK: kernel_quantizers.output(torch::conv2d(kernel_quantizers.input(x), kernel_quantizers.weight(kernel), kernel_quantizers.bias(offset)));
    return torch::linear(x, table->weight, {});
    // CHECK: table_quantizers.output(torch::linear(table_quantizers.input(x), table_quantizers.weight(table->weight), {}));
  }
};

struct Containers : Module {
  torch::nn::Sequential mlp, activations{torch::nn::ReLU()};
  std::vector<torch::nn::Linear> stack;
  Containers() { mlp->push_back(torch::nn::Linear(8, 8)); }
  Tensor forward(Tensor x) {
    x = mlp->forward(activations->forward(x));
    // DIAG: :[[@LINE-1]]:{{.*}} warning: the nn::Linear in this nn::Sequential {{.*}} [layer-in-sequential]
    for (auto& layer : stack)
      x = layer(x);
    // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} [layer-not-member]
    // Attention was not asked for.
    return at::scaled_dot_product_attention(x, x, x);
  }
};
