#include <torch/torch.h>
#include <attnquant/tensor_quantizer.h>

namespace released {

using torch::Tensor;
namespace F = torch::nn::functional;

struct Decoder : torch::nn::Cloneable<Decoder> {
  void reset() override {
    qkv_quantizers.attach(*this, "c_attn");
    q_bmm_quantizer.attach(*this, "q_bmm_quantizer");
    k_bmm_quantizer.attach(*this, "k_bmm_quantizer");
    v_bmm_quantizer.attach(*this, "v_bmm_quantizer");
    scores_quantizer.attach(*this, "scores_quantizer");
    p_bmm_quantizer.attach(*this, "p_bmm_quantizer");
    context_quantizer.attach(*this, "context_quantizer");
    out_quantizers.attach(*this, "out");
    qkv = register_module("c_attn", torch::nn::Linear(64, 192));
    out = register_module("out", torch::nn::Linear(64, 64));
  }

  Tensor forward(Tensor x) {
    auto parts = qkv_quantizers(qkv)(x).chunk(3, -1);
    keys = torch::cat({keys, k_bmm_quantizer(parts[1])}, -2);
    values = torch::cat({values, v_bmm_quantizer(parts[2])}, -2);
    auto scores = scores_quantizer(torch::matmul(q_bmm_quantizer(parts[0]), keys.transpose(-2, -1))) * 0.125;
    return out_quantizers(out)->forward(context_quantizer(torch::matmul(p_bmm_quantizer(scores.softmax(-1)), values)));
  }

  torch::nn::Linear qkv{nullptr}, out{nullptr};
  Tensor keys, values;
  // Added by attnquant.
  attnquant::LayerQuantizers qkv_quantizers{*this, "c_attn", attnquant::Layer::kLinear};
  attnquant::TensorQuantizer q_bmm_quantizer{*this, "q_bmm_quantizer"};
  attnquant::TensorQuantizer k_bmm_quantizer{*this, "k_bmm_quantizer", attnquant::Placement::kCache};
  attnquant::TensorQuantizer v_bmm_quantizer{*this, "v_bmm_quantizer", attnquant::Placement::kCache};
  attnquant::TensorQuantizer scores_quantizer{*this, "scores_quantizer"};
  attnquant::TensorQuantizer p_bmm_quantizer{*this, "p_bmm_quantizer"};
  attnquant::TensorQuantizer context_quantizer{*this, "context_quantizer"};
  attnquant::LayerQuantizers out_quantizers{*this, "out", attnquant::Layer::kLinear};
};

class Encoder : public torch::nn::Module {
 public:
  Tensor forward(Tensor x, Tensor k, Tensor v) {
    auto q = weight_quantizers.output(F::linear(weight_quantizers.input(stem_quantizers(stem)(x)), weight_quantizers.weight(weight), weight_quantizers.bias(bias)));
    auto scores = scores_quantizer(torch::einsum("bqhd,bkhd->bhqk", {q_bmm_quantizer(q, "bthd"), k_bmm_quantizer(k, "bthd")}));
    return context_quantizer(torch::einsum("bhqk,bkhd->bqhd", {p_bmm_quantizer(scores.softmax(-1)), v_bmm_quantizer(v, "bthd")}), "bthd");
  }

 private:
  torch::nn::Conv2d stem = register_module("stem", torch::nn::Conv2d(8, 8, 1));
  Tensor weight = register_parameter("weight", torch::ones({64, 64}));
  Tensor bias = register_parameter("bias", torch::zeros(64));
  // Added by attnquant.
 public:
  attnquant::LayerQuantizers weight_quantizers{*this, "weight", attnquant::Layer::kLinear};
  attnquant::LayerQuantizers stem_quantizers{*this, "stem", attnquant::Layer::kConv};
  attnquant::TensorQuantizer q_bmm_quantizer{*this, "q_bmm_quantizer"};
  attnquant::TensorQuantizer k_bmm_quantizer{*this, "k_bmm_quantizer"};
  attnquant::TensorQuantizer v_bmm_quantizer{*this, "v_bmm_quantizer"};
  attnquant::TensorQuantizer scores_quantizer{*this, "scores_quantizer"};
  attnquant::TensorQuantizer p_bmm_quantizer{*this, "p_bmm_quantizer"};
  attnquant::TensorQuantizer context_quantizer{*this, "context_quantizer"};
};

struct NoSoftmax : torch::nn::Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.mT()).relu().matmul(v); }
};

} // namespace released
