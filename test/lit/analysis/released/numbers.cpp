// RUN: %rewrite %s --any-remarks
// State files know quantizers by name. So a site keeps the number that version 0.1.0 gave it.
#include <torch/torch.h>
using torch::Tensor;

// That version took the router for attention.
struct AfterLookAlike : torch::nn::Module {
  std::map<std::string, Tensor> w;
  Tensor route(Tensor x) { return (x * x.matmul(w["gate"]).softmax(-1).select(-1, 0).unsqueeze(-1)).matmul(w["out"]); }
  Tensor attend(Tensor x) { return at::scaled_dot_product_attention(x, x, x); }
  // CHECK: (site2_q_bmm_quantizer(x), site2_k_bmm_quantizer(x), site2_v_bmm_quantizer(x))
  // CHECK-NOT: TensorQuantizer q_bmm_quantizer
  // CHECK: TensorQuantizer site2_q_bmm_quantizer
};

// It guessed the roles here.
struct AfterGuess : torch::nn::Module {
  Tensor pool(Tensor a, Tensor b, Tensor c) { return a.mm(b.t()).view({1, -1}).softmax(1).mm(c); }
  // DIAG: :[[@LINE-1]]:{{.*}} [unknown-layout]
  Tensor attend(Tensor x) { return at::scaled_dot_product_attention(x, x, x); }
  // CHECK: (site2_q_bmm_quantizer(x), site2_k_bmm_quantizer(x), site2_v_bmm_quantizer(x))
};

// It did not know the first spelling.
struct AfterMiss : torch::nn::Module {
  Tensor first(Tensor x) { return torch::linear(x, x).softmax(-1).mm(x); }
  // CHECK: linear(site2_q_bmm_quantizer(x), site2_k_bmm_quantizer(x)).softmax(-1).mm(site2_v_bmm_quantizer(x))
  Tensor attend(Tensor x) { return at::scaled_dot_product_attention(x, x, x); }
  // CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x))
};
