// RUN: %rewrite %s
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

extern "C" void launch(const float* a, const float* b, const float* c, float* out);
struct Bypassed : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    if (q.is_cuda()) {
      auto y = torch::empty_like(q);
      launch(q.data_ptr<float>(), k.data_ptr<float>(), v.data_ptr<float>(), y.data_ptr<float>());
      // DIAG: :[[@LINE-1]]:{{.*}} warning: 'launch' takes the same q, k and v, and bypasses the quantizers [fused-kernel]
      return y;
    }
    return at::scaled_dot_product_attention(q, k, v);
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
  }
};

Tensor paged_attention(Tensor q, Tensor k, Tensor v);
struct KernelOnly : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return paged_attention(q, k, v); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: 'paged_attention' looks like attention{{.*}} [fused-kernel]
};

// A check is no bypass, and a custom softmax with a fallback is no obstacle.
void check_shapes(const Tensor& q, const Tensor& k, const Tensor& v);
Tensor custom_normalize(Tensor s);
struct NotBypassed : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    check_shapes(q, k, v);
    auto s = q.matmul(k.mT());
    // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT());
    return (s.is_cuda() ? custom_normalize(s) : s.softmax(-1)).matmul(v);
    // CHECK: .matmul(v_bmm_quantizer(v));
  }
};

#define ATTEND(q, k, v) torch::matmul(torch::matmul(q, k.mT()).softmax(-1), v)
struct InMacroBody : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return ATTEND(q, k, v); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} [macro-body]
};

#define TWICE(expression) ((expression) + (expression))
struct InMacroArgument : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return TWICE(q.matmul(k).softmax(-1).matmul(v)); }
  // CHECK: TWICE(q_bmm_quantizer(q).matmul(k_bmm_quantizer(k, "...dt")).softmax(-1).matmul(v_bmm_quantizer(v)));
};

struct InactiveKernel : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
#ifdef CHECKED
    TORCH_CHECK(q.dim() == 4, k.sizes(), v.sizes());
#endif
#if HAVE_VENDOR
    Descriptor out_attn(q, 1, 2);
    auto mask = make_attention_mask(1, 2, 3);
    masked_attention_f16(stream, packed, out);
    // DIAG: :[[@LINE-1]]:{{.*}} warning: 'masked_attention_f16' may be attention{{.*}} [inactive-code]
#endif
#if HAVE_GPU
    if (q.is_cuda()) return fused(q, k, v);
    // DIAG: :[[@LINE-1]]:{{.*}} warning: 'fused' may be attention{{.*}} [inactive-code]
#endif
    return at::scaled_dot_product_attention(q, k, v);
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
  }
};

#if WITH_ATTENTION
struct Inactive : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.bmm(k).softmax(-1).bmm(v); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: 'bmm' may be attention{{.*}} [inactive-code]
};
#endif

// RUN: not %attnquant --root=%t --strict %t/unseen.cpp -- %flags
