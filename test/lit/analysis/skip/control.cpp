// RUN: %rewrite %s --exclude-class=^Excluded$ --assume-attention=^Assumed
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

using at::scaled_dot_product_attention;

// attnquant: off
template <typename T> struct Off : Module {
  Tensor forward(Tensor x) { return scaled_dot_product_attention(x, x, x); }
};
// REPORT: "status": "skipped"
// REPORT: "id": "suppressed"

struct OffOnDeclaration : Module {
  // attnquant: off
  Tensor forward(Tensor x);
};
Tensor OffOnDeclaration::forward(Tensor x) { return scaled_dot_product_attention(x, x, x); }

struct Excluded : Module {
  Tensor forward(Tensor x) { return scaled_dot_product_attention(x, x, x); }
};

struct PartlyOff : Module {
  torch::nn::MultiheadAttention stock{8, 2};
  Tensor forward(Tensor x) {
    // attnquant: off (too sensitive)
    x = scaled_dot_product_attention(x, x, x);
    auto s = x.matmul(x.mT());
    x = s.softmax(-1)
            .matmul(x); // attnquant: off
    x = std::get<0>(stock(x, x, x)); /* attnquant: off */
    return scaled_dot_product_attention(x, x, x);
    // CHECK: return scaled_dot_product_attention(q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x));
  }
};

struct AssumedRelu : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return torch::matmul(torch::matmul(q, k.mT()).relu(), v); }
  // CHECK: torch::matmul(torch::matmul(q_bmm_quantizer(q), k_bmm_quantizer(k).mT()).relu(), v_bmm_quantizer(v));
};

struct AssumedLinear : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.mT().matmul(v)); }
  // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT().matmul(v_bmm_quantizer(v)));
};

struct AssumedThree : Module {
  // DIAG: :[[@LINE-1]]:1: warning: {{.*}} this class has 3 products and 0 SDPA calls [product-count]
  Tensor w;
  Tensor forward(Tensor x) { return x.matmul(w).matmul(w).matmul(w); }
};

// RUN: %attnquant --root=%S --class=^Partly --strict %s -- %flags | FileCheck %s --check-prefix=ONE
// ONE: +    return scaled_dot_product_attention(q_bmm
