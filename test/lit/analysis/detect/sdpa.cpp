// RUN: %rewrite %s
#include <torch/torch.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
using torch::Tensor;
using torch::nn::Module;

struct Plain : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    return torch::scaled_dot_product_attention(q, k, v, {}, 0.0, true, std::nullopt, true);
    // CHECK: torch::scaled_dot_product_attention(q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v), {}, 0.0
  }
};
// REPORT: "form": "sdpa"

struct InChunks : Module {
  void forward(Tensor qkv, Tensor out) {
    for (int64_t a = 0; a < 64; a += 8)
      out.slice(2, a, a + 8) = at::scaled_dot_product_attention(qkv[0].slice(2, a, a + 8), qkv[1], qkv[2]);
    // CHECK: (q_bmm_quantizer(qkv[0].slice(2, a, a + 8)), k_bmm_quantizer(qkv[1]), v_bmm_quantizer(qkv[2]));
  }
};

struct Backends : Module {
  int backend = 0;
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    switch (backend) {
    case 0:
      return std::get<0>(at::_scaled_dot_product_attention_math(q, k, v));
      // CHECK: _math(q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v)));
    case 1:
      return std::get<0>(at::_scaled_dot_product_flash_attention_for_cpu(q, k, v));
      // CHECK: _for_cpu(q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v)));
    case 2:
      return std::get<0>(at::_scaled_dot_product_efficient_attention(q, k, v, {}, false));
      // CHECK: _attention(q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v), {}
    default:
      return at::native::scaled_dot_product_attention(q, k, v);
      // CHECK: _attention(q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
    }
  }
};

// This entry point takes tokens before heads.
struct Flash : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    return std::get<0>(at::_flash_attention_forward(q, k, v, {}, {}, 8, 8, 0.0, true, false));
    // CHECK: (q_bmm_quantizer(q, "...thd"), k_bmm_quantizer(k, "...thd"), v_bmm_quantizer(v, "...thd"), {}
  }
};
