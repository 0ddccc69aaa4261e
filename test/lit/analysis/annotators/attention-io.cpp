// RUN: %rewrite %s --ops=attention-io
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

struct Products : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, Tensor mask) {
    auto s = q.matmul(k.mT()) + mask;
    // CHECK: scores_quantizer(q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT())) + mask;
    return torch::matmul(s.softmax(-1), v);
    // CHECK: return context_quantizer(torch::matmul(p_bmm_quantizer(s.softmax(-1)), v_bmm_quantizer(v)));
  }
};

struct Einsum : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto s = torch::einsum("bqhd,bkhd->bhkq", {q, k});
    // CHECK: scores_quantizer(torch::einsum("bqhd,bkhd->bhkq", {q_bmm_quantizer(q, "bthd"), k_bmm_quantizer(k, "bthd")}), "...dt");
    return torch::einsum("bhkq,bhkd->bqhd", {s.softmax(2), v});
    // CHECK: context_quantizer(torch::einsum("bhkq,bhkd->bqhd", {p_bmm_quantizer(s.softmax(2), "...dt"), v_bmm_quantizer(v)}), "bthd");
  }
};

// One site's context is the next one's q.
struct Stacked : Module {
  Tensor forward(Tensor x) { return at::scaled_dot_product_attention(
  // CHECK: return context_quantizer(at::scaled_dot_product_attention(
  // DIAG: :[[@LINE-2]]:{{.*}} warning: {{.*}} the scores and the weights [hidden-value]
      at::scaled_dot_product_attention(x, x, x), x, x); }
  // CHECK: q_bmm_quantizer(site2_context_quantizer(at::scaled_dot_product_attention(site2_q_bmm_quantizer(x), site2_k_bmm_quantizer(x), site2_v_bmm_quantizer(x)))), k_bmm_quantizer(x), v_bmm_quantizer(x)));
  // DIAG: :[[@LINE-2]]:{{.*}} warning: {{.*}} [hidden-value]
};

// Adding it later gives the same calls as asking for it at once.
// RUN: cd %t && grep -v TensorQuantizer attention-io.cpp > at-once.txt
// RUN: %attnquant --root=. --revert -i attention-io.cpp -- %flags
// RUN: %attnquant --root=. -i attention-io.cpp -- %flags
// RUN: %attnquant --root=. --ops=attention-io -i attention-io.cpp -- %flags
// RUN: grep -v TensorQuantizer attention-io.cpp | diff - at-once.txt
// RUN: not %attnquant --ops=pooling attention-io.cpp 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: --ops 'pooling' is none of attention, attention-io, conv, linear
