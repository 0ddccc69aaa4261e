// RUN: %rewrite %s
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

#include <ATen/Dispatch.h>

struct CapturesAll : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto attend = [&] { return q.matmul(k.mT()).softmax(-1).matmul(v); };
    // CHECK: [&] { return q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT()).softmax(-1).matmul(v_bmm_quantizer(v)); };
    return attend();
  }
};

struct CapturesNothing : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto attend = [](const auto& a, const auto& b, Tensor c) { return a.matmul(b.mT()).softmax(-1).matmul(c); };
    return attend(q, k, v);
    // CHECK: attend(q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
  }
};

struct CapturesOperands : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto weigh = [&k](Tensor a) { return a.matmul(k.mT()).softmax(-1); };
    // CHECK: [&k, this /*attnquant*/](Tensor a) { return q_bmm_quantizer(a).matmul(k_bmm_quantizer(k).mT())
    return [=] { return weigh(q).matmul(v); }();
    // CHECK: [=, this /*attnquant*/] { return weigh(q).matmul(v_bmm_quantizer(v)); }();
  }
};

// It would keep the first layer's `this` for all layers.
struct Static : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    static const auto attend = [](Tensor a, Tensor b, Tensor c) { return at::scaled_dot_product_attention(a, b, c); };
    return attend(q, k, v);
    // CHECK: attend(q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v));
  }
};

struct InDispatch : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto s = q.matmul(k.mT());
    // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT());
    Tensor y;
    AT_DISPATCH_FLOATING_TYPES(q.scalar_type(), "attend", [&] {
      y = (s * scalar_t(0.5)).softmax(-1).matmul(v);
      // CHECK: .matmul(v_bmm_quantizer(v));
    });
    return y;
  }
};

struct InParallel : Module {
  void forward(Tensor q, Tensor k, Tensor v, Tensor y) {
    at::parallel_for(0, 2, 1, [&](int64_t b, int64_t) {
      y[b] = at::scaled_dot_product_attention(q[b], k[b], v[b]);
      // CHECK: (q_bmm_quantizer(q[b]), k_bmm_quantizer(k[b]), v_bmm_quantizer(v[b]));
    });
  }
};
