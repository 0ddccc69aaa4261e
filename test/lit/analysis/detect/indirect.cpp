// RUN: %rewrite %s
// A product or a softmax behind a template, a dispatcher or a rarer name is rewritten, or else reported.
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

template <class D> struct Crtp : Module {
  D& self() { return static_cast<D&>(*this); }
  Tensor forward(Tensor q, Tensor k, Tensor v) { return self().weigh(q.matmul(k.mT())).matmul(v); }
  // CHECK: weigh(q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT())).matmul(v_bmm_quantizer(v))
};
struct Plain : Crtp<Plain> { Tensor weigh(Tensor s) { return s.softmax(-1); } };
struct Capped : Crtp<Capped> { Tensor weigh(Tensor s) { return s.tanh().softmax(-1); } };

struct Rule { static Tensor softmax(Tensor s) { return s.softmax(-1); } };
template <class Static, class Layer> struct Policies : Module {
  Static rule;
  Layer layer{-1};
  Tensor a(Tensor x) { return Static::softmax(x.matmul(x.mT())).matmul(x); }
  // CHECK: (q_bmm_quantizer(x).matmul(k_bmm_quantizer(x).mT())).matmul(v_bmm_quantizer(x))
  Tensor b(Tensor x) { return rule.softmax(x.matmul(x.mT())).matmul(x); }
  // CHECK: (site2_q_bmm_quantizer(x).matmul(site2_k_bmm_quantizer(x).mT())).matmul(site2_v_bmm_quantizer(x))
  Tensor c(Tensor x) { return layer(x.matmul(x.mT())).matmul(x); }
  // CHECK: (site3_q_bmm_quantizer(x).matmul(site3_k_bmm_quantizer(x).mT())).matmul(site3_v_bmm_quantizer(x))
};
template struct Policies<Rule, torch::nn::Softmax>;

template <class P> struct NeverUsed : Module {
  P p;
  Tensor a(Tensor x) { return p.weigh(x.matmul(x.mT())).matmul(x); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} 'weigh'{{.*}} [unknown-step]
  Tensor b(Tensor x) { return p.softmax(x.matmul(x.mT())).matmul(x); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} [unknown-step]
};

struct TwoCallsOutOfSight : Module {
  std::function<Tensor(Tensor)> mask, weigh;
  Tensor forward(Tensor x) { return weigh(mask(x.matmul(x.mT()))).matmul(x); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} [unknown-step]
};

struct UnknownOperator : Module {
  Tensor forward(Tensor x) { return x.matmul(x.mT()).logcumsumexp(-1).matmul(x); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} [near-miss]
};

struct OutLast : Module {
  void forward(Tensor q, Tensor k, Tensor v, Tensor& s, Tensor& y) {
    torch::baddbmm_outf(s, q, k.mT(), 0, 1, s);
    // CHECK: baddbmm_outf(s, q_bmm_quantizer(q), k_bmm_quantizer(k).mT(), 0, 1, s)
    torch::softmax_outf(s, -1, std::nullopt, s);
    torch::bmm_outf(s, v, y);
    // CHECK: bmm_outf(s, v_bmm_quantizer(v), y)
  }
};

struct Dispatched : Module {
  void forward(Tensor q, Tensor k, Tensor v, Tensor& y, c10::DispatchKeySet keys) {
    auto s = at::_ops::matmul::redispatch(keys, q, k.mT());
    // CHECK: redispatch(keys, q_bmm_quantizer(q), k_bmm_quantizer(k).mT())
    at::_ops::matmul_out::call(at::_ops::softmax_int::call(s, -1, std::nullopt), v, y);
    // CHECK: v_bmm_quantizer(v), y)
  }
};

struct Linears : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return torch::linear(torch::linear(q, k).softmax(-1), v.t()); }
  // CHECK: linear(q_bmm_quantizer(q), k_bmm_quantizer(k)).softmax(-1), v_bmm_quantizer(v).t())
};

struct ThroughMap : Module {
  Tensor forward(Tensor x) {
    std::map<int, Tensor> kept;
    kept.emplace(0, x.matmul(x.mT()));
    // CHECK: q_bmm_quantizer(x).matmul(k_bmm_quantizer(x).mT())
    return torch::linalg_multi_dot({kept.at(0).softmax(-1), x});
    // CHECK: v_bmm_quantizer(x)}
  }
};

struct Recomputed : torch::autograd::Function<Recomputed> {
  static Tensor forward(torch::autograd::AutogradContext*, Tensor q, Tensor k, Tensor v) {
    return q.matmul(k.mT()).softmax(-1).matmul(v);
  }
  static torch::autograd::tensor_list backward(torch::autograd::AutogradContext*, torch::autograd::tensor_list g) {
    return {g[0], g[0], g[0]};
  }
};
struct Applies : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return Recomputed::apply(q, k, v); }
  // CHECK: apply(q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v))
};
