// RUN: %rewrite %s
// A helper that transposes under a flag has the layout that the flag chooses, if that is a constant.
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

enum class Order { kTokens, kChannels };
Tensor by_statement(Tensor q, Tensor k, Tensor v, bool ready = false) {
  if (!ready) k = k.mT();
  return q.matmul(k).softmax(-1).matmul(v);
}
Tensor turn(const Tensor& k, Order order) {
  if (order == Order::kChannels) return k;
  return k.mT();
}
Tensor by_return(Tensor q, Tensor k, Tensor v, Order order) { return q.matmul(turn(k, order)).softmax(-1).matmul(v); }
Tensor by_product(Tensor q, Tensor k, Tensor v, bool ready) {
  return (ready ? q.matmul(k) : q.matmul(k.mT())).softmax(-1).matmul(v);
}

struct On : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return by_statement(q, k, v, true); }
  // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k, "...dt"), v_bmm_quantizer(v), true)
};
struct Default : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return by_statement(q, k, v); }
  // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v))
};
struct Enumerated : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return by_return(q, k, v, Order::kChannels); }
  // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k, "...dt"), v_bmm_quantizer(v), Order
};
struct TwoProducts : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return by_product(q, k, v, false); }
  // CHECK: (q_bmm_quantizer(q), k_bmm_quantizer(k), v_bmm_quantizer(v), false)
};

// Anyone can set the member.
struct Variable : Module {
  bool ready = true;
  Tensor forward(Tensor q, Tensor k, Tensor v) { return by_statement(q, k, v, ready); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} the axes of k could not be followed{{.*}} [unknown-layout]
};

void decide(bool& ready);
Tensor by_decision(Tensor q, Tensor k, Tensor v, bool ready) {
  decide(ready);
  return q.matmul(ready ? k : k.mT()).softmax(-1).matmul(v);
}
struct Overwritten : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return by_decision(q, k, v, true); }
  // DIAG: :[[@LINE-1]]:{{.*}} [unknown-layout]
};
