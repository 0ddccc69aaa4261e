// Faults in the members that an earlier release added are reported, and the text stays.
// RUN: not %attnquant --root=%S --strict %s -- %flags 2>&1 | FileCheck %s --implicit-check-not=warning: --implicit-check-not=@@
#include <torch/torch.h>
#include <attnquant/tensor_quantizer.h>
using torch::Tensor;

struct Self : virtual torch::nn::Module {
  Self& operator=(const Self& other) {
    if (this != &other) {
      Module::operator=(other);
      return *this;
      // CHECK: :[[@LINE-1]]:7: warning: after this return, 'Self' calls quantizers {{.*}} [attach-bypassed]
    }
    q_bmm_quantizer.attach(*this, "q_bmm_quantizer");
    return *this;
  }
  Tensor self(Tensor x) { return at::scaled_dot_product_attention(q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x)); }
  attnquant::TensorQuantizer k_bmm_quantizer{*this, "self_k_bmm_quantizer"};
  attnquant::TensorQuantizer v_bmm_quantizer{*this, "self_v_bmm_quantizer"};
  // Added by attnquant.
  attnquant::TensorQuantizer q_bmm_quantizer{*this, "q_bmm_quantizer"};
};

struct Cross : virtual torch::nn::Module {
  Tensor cross(Tensor x) { return at::scaled_dot_product_attention(q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x)); }
  // Added by attnquant.
  attnquant::TensorQuantizer q_bmm_quantizer{*this, "q_bmm_quantizer"};
  // CHECK: :[[@LINE-1]]:3: warning: 'Self' and 'Cross' both register 'q_bmm_quantizer' {{.*}} [shared-name]
  attnquant::TensorQuantizer k_bmm_quantizer{*this, "k_bmm_quantizer"};
  attnquant::TensorQuantizer v_bmm_quantizer{*this, "v_bmm_quantizer"};
};

struct Both : Self, Cross {};
// CHECK: :[[@LINE-1]]:8: note: the classes meet here
