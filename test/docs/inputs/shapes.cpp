// The code that the manual shows in pieces.
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;
namespace F = torch::nn::functional;

struct FromTheEnd : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    return matmul(q, k.transpose(-2, -1)).softmax(-1).matmul(v);
  }
};

struct Batched : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    return bmm(q, k.transpose(1, 2)).softmax(-1).bmm(v);
  }
};

struct RankUnknown : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    return matmul(q, k.transpose(2, 3)).softmax(-1).matmul(v);
  }
};

struct Transposed : Module {
  Tensor forward(Tensor q, Tensor kt, Tensor v) {
    return matmul(q, kt).softmax(-1).matmul(v);
  }
};

struct Equation : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    return torch::einsum("bqhd,bkhd->bhqk", {q, k}).softmax(-1).matmul(v);
  }
};

struct Masked : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, Tensor mask) {
    auto s = q.matmul(k.mT()) + mask;
    return s.softmax(-1).matmul(v);
  }
};

Tensor attend(Tensor q, Tensor k, Tensor v, Tensor mask) {
  return (q.matmul(k.mT()) + mask).softmax(-1).matmul(v);
}

struct WithHelper : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, Tensor mask) {
    return attend(q, k, v, mask);
  }
};

struct Layers : Module {
  Tensor forward(Tensor x) {
    return up(x) + up->forward(x) + F::linear(x, w, b);
  }
  torch::nn::Linear up{nullptr};
  Tensor w, b;
};

using torch::nn::TransformerEncoderLayer;
using torch::nn::TransformerEncoderLayerImpl;

struct Stock : Module {
  Tensor forward(
      Tensor x, const F::MultiheadAttentionForwardFuncOptions& options) {
    x = std::get<0>(attention(x, x, x));
    x = std::get<0>(F::multi_head_attention_forward(x, x, x, options));
    x = layers[0]->as<TransformerEncoderLayer>()->forward(x);
    return stack->forward(x);
  }
  torch::nn::MultiheadAttention attention{nullptr};
  torch::nn::ModuleList layers;
  torch::nn::Sequential stack{TransformerEncoderLayer(8, 2)};
};

struct Derived : TransformerEncoderLayerImpl {
  Tensor forward(Tensor x) {
    return TransformerEncoderLayerImpl::forward(x);
  }
};
