// RUN: %rewrite %s
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

#include <attnquant/tensor_quantizer.h>

// The user's quantizer stays, also under --revert, and k is not rounded twice.
struct PartlyDone : Module {
  attnquant::TensorQuantizer cache_quantizer{*this, "cache_quantizer"};
  Tensor past;
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    past = torch::cat({past, cache_quantizer(k)}, 2);
    // DIAG: :[[@LINE-1]]:{{.*}} warning: k passes 'cache_quantizer', which presets do not match{{.*}} [wrap-mismatch]
    // CHECK: cache_quantizer(k)
    return q.matmul(past.mT()).softmax(-1).matmul(v);
    // CHECK: q_bmm_quantizer(q).matmul(past.mT()).softmax(-1).matmul(v_bmm_quantizer(v));
  }
};
// CHECK-NOT: k_bmm_quantizer
// CHECK: struct UsedElsewhere

struct UsedElsewhere : Module {
  attnquant::TensorQuantizer v_bmm_quantizer{*this, "v_bmm_quantizer"};
  Tensor forward(Tensor x) { return v_bmm_quantizer(at::scaled_dot_product_attention(x, x, x)); }
  // CHECK: v_bmm_quantizer(at::scaled_dot_product_attention(site2_q_bmm_quantizer(x), site2_k_bmm_quantizer(x), site2_v_bmm_quantizer(x)));
};

// The manual step for a helper.
Tensor attend(Tensor x, const attnquant::TensorQuantizer& quantize) {
  return at::scaled_dot_product_attention(quantize(x.relu()), quantize(x), quantize(x));
}
// REPORT: "status": "already"
