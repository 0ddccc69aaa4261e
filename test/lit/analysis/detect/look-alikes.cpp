// RUN: %rewrite %s
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

// There is no CHECK line, so any wrap fails the test.

struct LowRank : Module {
  Tensor a, b;
  Tensor forward(Tensor x) { return x.matmul(a).matmul(b); }
};

struct Codebook : Module {
  Tensor codes;
  Tensor forward(Tensor z) {
    auto nearest = z.matmul(codes).argmin(1);
    return torch::one_hot(nearest).matmul(codes.t());
  }
};

struct Contrastive : Module {
  Tensor forward(Tensor a, Tensor b, Tensor labels) {
    return -(a.mm(b.t()).log_softmax(1) * labels).sum() + a.mm(a.t()).mean();
  }
};

struct TopKRouter : Module {
  Tensor gate;
  Tensor forward(Tensor x, Tensor experts) {
    auto [weights, chosen] = x.matmul(gate).softmax(-1).topk(2);
    return weights.unsqueeze(1).bmm(experts.index_select(0, chosen));
  }
};

// The softmax is there, but not between the products.
struct Classifier : Module {
  Tensor w1, w2;
  Tensor forward(Tensor x) { return x.matmul(w1).relu().matmul(w2).softmax(-1); }
};

// The weights are overwritten before they are used, or only measured.
struct NoDataFlow : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto p = q.matmul(k.mT()).softmax(-1);
    auto first = torch::ones({p.size(0), 7}).matmul(v);
    p = torch::zeros_like(p);
    return first + p.matmul(v);
  }
};

struct SoftRouter : Module {
  Tensor gate = register_parameter("gate", torch::ones({8, 4}));
  Tensor experts = register_parameter("experts", torch::ones({4, 8}));
  Tensor forward(Tensor x) { return x.matmul(gate).softmax(-1).matmul(experts); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} its keys are weights or never change [near-miss]
};

struct Additive : Module {
  torch::nn::Linear score{8, 1};
  Tensor forward(Tensor q, Tensor k, Tensor v) { return score((q + k).tanh()).squeeze(-1).softmax(-1).bmm(v); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} no product was found to make its scores [near-miss]
};

struct NoSoftmax : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.mT()).exp().tril().matmul(v); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} there is no softmax between the products [near-miss]
};

struct WeightedSum : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return (q.matmul(k.mT()).softmax(-1).unsqueeze(-1) * v).sum(-2); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} applied by a sum, not by a product [near-miss]
};

struct SoftClusters : Module {
  Tensor centres;
  Tensor forward(Tensor x) { return x.mT().matmul(x.matmul(centres).softmax(-1)); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} [near-miss]
};
