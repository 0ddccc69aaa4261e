// RUN: %rewrite %s
#include <torch/torch.h>
// CHECK: #include <attnquant/tensor_quantizer.h>
using torch::Tensor;
using torch::scaled_dot_product_attention;
using torch::nn::Module;

namespace llm {
inline Tensor attend(Tensor q, Tensor k, Tensor v) {  // Stays on its line.
  // CHECK: Tensor v) {  // Stays on its line.
  // CHECK-NEXT: {{^}}  // Added by attnquant.
  // CHECK-NEXT: {{^}}  ATTNQUANT_STATIC(TensorQuantizer, q_bmm_quantizer, "llm::attend");
  // CHECK-NEXT: {{^}}  ATTNQUANT_STATIC(TensorQuantizer, k_bmm_quantizer, "llm::attend");
  // CHECK-NEXT: {{^}}  ATTNQUANT_STATIC(TensorQuantizer, v_bmm_quantizer, "llm::attend");
  return q.matmul(k.mT()).softmax(-1).matmul(v);
  // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT()).softmax(-1).matmul(v_bmm_quantizer(v));
}

// An overload is another function of the same name.
Tensor attend(Tensor q, Tensor kv) { return scaled_dot_product_attention(q, kv, kv); }
// CHECK: { /* Added by attnquant. */ ATTNQUANT_STATIC(TensorQuantizer, site2_q_bmm_quantizer, "llm::attend");
// CHECK-SAME: (site2_q_bmm_quantizer(q), site2_k_bmm_quantizer(kv), site2_v_bmm_quantizer(kv)); }

// Its callers have nothing to add.
Tensor caller(Tensor x) { return attend(x.relu(), x.tanh(), x.sin()); }
}  // namespace llm

// Another file may have a function of this name.
static Tensor local(Tensor q, Tensor k, Tensor v) {
  // CHECK: ATTNQUANT_STATIC(TensorQuantizer, q_bmm_quantizer, "free-functions.local");
#if 1
  return scaled_dot_product_attention(q, k, v);
  // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
#endif
}

template <typename T> Tensor generic(T q, T k, T v) {
  // CHECK: ATTNQUANT_STATIC(TensorQuantizer, q_bmm_quantizer, "generic");
  return torch::scaled_dot_product_attention(q, k, v);
  // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
}

struct Kernels {
  static Tensor run(Tensor q, Tensor k, Tensor v) {
    // CHECK: ATTNQUANT_STATIC(TensorQuantizer, q_bmm_quantizer, "Kernels::run");
    return scaled_dot_product_attention(q, k, v);
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
  }
  Tensor method(Tensor q, Tensor k, Tensor v) { return scaled_dot_product_attention(q, k, v); }
  // CHECK: { return scaled_dot_product_attention(q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v)); }
  // CHECK: attnquant::TensorQuantizer q_bmm_quantizer{*this, "q_bmm_quantizer"};
};

inline auto by_lambda = [](Tensor q, Tensor k, Tensor v) {
  // CHECK: ATTNQUANT_STATIC(TensorQuantizer, q_bmm_quantizer, "by_lambda");
  return scaled_dot_product_attention(q, k, v);
  // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
};

// A lambda needs no capture, wherever it is called.
Tensor twice(const std::function<Tensor(Tensor)>& step, Tensor x) { return step(step(x)); }
Tensor with_callback(Tensor input) {
  // CHECK: ATTNQUANT_STATIC(TensorQuantizer, q_bmm_quantizer, "with_callback");
  return twice([](Tensor x) { return scaled_dot_product_attention(x.relu(), x.tanh(), x.sin()); }, input);
  // CHECK: twice([](Tensor x) { return scaled_dot_product_attention(q_bmm_quantizer(x.relu()), k_bmm_quantizer(x.tanh()), v_bmm_quantizer(x.sin())); }
}

// The products meet here.
Tensor weights(Tensor q, Tensor k) { return q.matmul(k.mT()).softmax(-1); }
Tensor split(Tensor q, Tensor k, Tensor v) {
  // CHECK: ATTNQUANT_STATIC(TensorQuantizer, q_bmm_quantizer, "split");
  return weights(q, k).matmul(v);
  // CHECK: weights(q_bmm_quantizer(q), k_bmm_quantizer(k)).matmul(v_bmm_quantizer(v));
}

// A class wraps the arguments of its helper, so each other caller must too.
Tensor helper(Tensor q, Tensor k, Tensor v) { return scaled_dot_product_attention(q, k, v); }
// CHECK: Tensor v) { return scaled_dot_product_attention(q, k, v); }
struct Owner : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return helper(q, k, v); }
  // CHECK: helper(q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
};
Tensor other_caller(Tensor q, Tensor k, Tensor v) {
  // CHECK: ATTNQUANT_STATIC(TensorQuantizer, q_bmm_quantizer, "other_caller");
  return helper(q, k, v);
  // CHECK: helper(q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
}

struct Unowned : torch::autograd::Function<Unowned> {
  static Tensor forward(torch::autograd::AutogradContext*, Tensor q, Tensor k, Tensor v) {
    // CHECK: ATTNQUANT_STATIC(TensorQuantizer, q_bmm_quantizer, "Unowned::forward");
    return scaled_dot_product_attention(q, k, v);
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
  }
};

// No wrap of this helper's arguments would be right, so it holds the quantizers.
Tensor project(Tensor x, Tensor weight) {
  // CHECK: ATTNQUANT_STATIC(TensorQuantizer, q_bmm_quantizer, "project");
  auto parts = x.matmul(weight).chunk(3, -1);
  return scaled_dot_product_attention(parts[0], parts[1], parts[2]);
  // CHECK: (q_bmm_quantizer(parts[0]), k_bmm_quantizer(parts[1]), v_bmm_quantizer(parts[2]));
}
struct Engine : Module {
  Tensor weight;
  Tensor forward(Tensor x) { return project(x, weight); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: the quantizers are those of 'project', {{.*}} [helper-changes-operand]
  // DIAG: note: give attnquant::free_quantizers() as the model
  // CHECK: { return project(x, weight); }
};

#ifndef MASKED
Tensor two_heads(Tensor q, Tensor k, Tensor v) {
#else
Tensor two_heads(Tensor q, Tensor k, Tensor v, Tensor mask) {
#endif
  // CHECK: Tensor mask) {
  // CHECK-NEXT: #endif
  // CHECK-NEXT: // Added by attnquant.
  return scaled_dot_product_attention(q, k, v);
  // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
}

template <typename T> constexpr T constant(T q, T k, T v) { return torch::scaled_dot_product_attention(q, k, v); }
// DIAG: :[[@LINE-1]]:{{.*}} warning: 'constant' is not quantized: it is constexpr{{.*}} [cannot-attach]

// attnquant: off
Tensor off(Tensor q, Tensor k, Tensor v) { return scaled_dot_product_attention(q, k, v); }

// Look-alikes.
Tensor gram(Tensor x) { return x.matmul(x.mT()); }
Tensor contrastive(Tensor a, Tensor b) { return a.matmul(b.t()).log_softmax(-1).diagonal().mean(); }

// Only their callers show that the keys are weights.
Tensor assign(Tensor x, Tensor codebook) { return x.matmul(codebook.t()).softmax(-1).matmul(codebook); }
// DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} its keys are weights{{.*}} [near-miss]
struct Codebook : Module {
  Tensor codes = register_parameter("codes", torch::randn({4, 8}));
  Tensor forward(Tensor x) { return assign(x, codes); }
};
Tensor route(Tensor x, Tensor gate, Tensor experts) { return x.matmul(gate).softmax(-1).matmul(experts); }
// DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} its keys are weights{{.*}} [near-miss]
std::map<std::string, Tensor> checkpoint;
Tensor mixture(Tensor x) { return route(x, checkpoint["gate"], checkpoint["experts"]); }

Tensor use(Tensor x) { return local(x, x, x) + generic(x, x, x); }
