// RUN: %rewrite %s
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

using at::scaled_dot_product_attention;

struct EarlyReturn : Module {
  bool fused = false;
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    if (fused)
      return scaled_dot_product_attention(q, k, v);
    // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
    return q.matmul(k.mT()).softmax(-1).matmul(v);
    // CHECK: return q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT()).softmax(-1).matmul(v_bmm_quantizer(v));
  }
};

struct OppositeTests : Module {
  bool fused = false;
  Tensor fast(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  // CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x));
  Tensor slow(Tensor x) { return x.matmul(x.mT()).softmax(-1).matmul(x); }
  // CHECK: return q_bmm_quantizer(x).matmul(k_bmm_quantizer(x).mT()).softmax(-1).matmul(v_bmm_quantizer(x));
  Tensor forward(Tensor x) {
    if (fused)
      x = fast(x);
    if (!fused)
      x = slow(x);
    return x;
  }
};

struct BothRun : Module {
  Tensor forward(Tensor x, Tensor memory) {
    x = scaled_dot_product_attention(x, x, x);
    // CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x));
    if (memory.defined())
      x = scaled_dot_product_attention(x, memory, memory);
    // CHECK: (site2_q_bmm_quantizer(x), site2_k_bmm_quantizer(memory), site2_v_bmm_quantizer(memory));
    return x;
  }
};

struct TwoContexts : Module {
  Tensor forward(Tensor a, Tensor b) {
    auto e = torch::bmm(a, b.mT());
    // CHECK: torch::bmm(q_bmm_quantizer(a), k_bmm_quantizer(b).mT());
    auto first = torch::bmm(e.softmax(-1), b);
    // CHECK: v_bmm_quantizer(b));
    return first + torch::bmm(e.mT().softmax(-1), a);
    // CHECK: site2_v_bmm_quantizer(a));
    // DIAG: :[[@LINE-2]]:{{.*}} remark: {{.*}} [shared-score]
  }
};

struct NameInUse : Module {
  int k_bmm_quantizer = 0;
  Tensor forward(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  // CHECK: (site2_q_bmm_quantizer(x), site2_k_bmm_quantizer(x), site2_v_bmm_quantizer(x));
};

struct Outer : Module {
  struct Nested : Module {
    Tensor forward(Tensor x) { return scaled_dot_product_attention(x, x, x); }
    // CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x));
  };
  Tensor forward(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  // CHECK: (q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x));
};

struct Derived : Outer {
  Tensor forward(Tensor x) { return scaled_dot_product_attention(Outer::forward(x), x, x); }
  // CHECK: (site2_q_bmm_quantizer(Outer::forward(x)), site2_k_bmm_quantizer(x), site2_v_bmm_quantizer(x));
};

struct Scorer : Module {
  Tensor weigh(Tensor q, Tensor k) { return q.matmul(k.mT()).softmax(-1); }
  // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT())
  // CHECK: TensorQuantizer v_bmm_quantizer{
};
struct Applier : Scorer {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return weigh(q, k).matmul(v); }
  // CHECK: weigh(q, k).matmul(v_bmm_quantizer(v));
};
// CHECK-NOT: TensorQuantizer
