// RUN: %rewrite %s
// Wherever their weights come from, routers and MLPs get no wrap and no warning.
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

Tensor fetch(const std::string& name);
Tensor activate(const Tensor& x);
static Tensor project(const Tensor& x, const Tensor& w) { return x.matmul(w.t()); }

struct FromParameterList : Module {
  torch::nn::ParameterList list;
  Tensor forward(Tensor x) { return x.matmul(list[0]).softmax(-1).matmul(list->at(1)); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} its keys are weights{{.*}} [near-miss]
};

struct FromArchive : Module {
  std::vector<Tensor> stored;
  explicit FromArchive(const std::string& path) { torch::load(stored, path); }
  Tensor forward(Tensor x) { return x.matmul(stored[0]).softmax(-1).matmul(stored[1]); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} its keys are weights{{.*}} [near-miss]
};

struct FromMap {
  std::map<std::string, Tensor> table;
  Tensor forward(Tensor x) {
    auto share = x.matmul(table.at("gate")).softmax(-1);
    auto y = torch::zeros_like(x);
    for (int e = 0; e < 4; ++e) y += x.matmul(table["up" + std::to_string(e)]) * share.select(-1, e).unsqueeze(-1);
    return y.matmul(table.at("head"));
  }
};

struct FromVector {
  std::vector<Tensor> w;
  void add(Tensor weight) { w.push_back(weight); }
  Tensor forward(Tensor x) { return (x * x.matmul(w[0]).softmax(-1).narrow(-1, 0, 1)).matmul(w[1]); }
};

struct OtherArithmetic {
  std::vector<Tensor> w;
  Tensor share(Tensor x) { return x.matmul(w[0]).softmax(-1); }
  Tensor fused(Tensor x) { return torch::addcmul(x, x.matmul(w[1]), share(x).narrow(-1, 0, 1)).matmul(w[2]); }
  Tensor blended(Tensor x) { return torch::lerp(x, x.matmul(w[1]), share(x).narrow(-1, 0, 1)).matmul(w[2]); }
  Tensor appended(Tensor x) { return torch::cat({x, share(x)}, -1).matmul(w[2]); }
  Tensor spelled_out(Tensor x) {
    auto e = x.matmul(w[0]).exp();
    return (x * (e / e.sum(-1, true))).matmul(w[2]);
  }
};

struct FromLoader {
  Tensor block(Tensor x) { return project(x, fetch("up")) * project(x, fetch("gate")).softmax(-1).slice(-1, 0, 1); }
  Tensor forward(Tensor x) { return block(block(x)); }
};

struct TopK {
  Tensor gate, up, down;
  void load(Tensor a, Tensor b, Tensor c) { gate = a, up = b, down = c; }
  Tensor forward(Tensor x) {
    auto [share, chosen] = x.matmul(gate).softmax(-1).topk(1);
    return (share * x.matmul(up)).matmul(down);
  }
};

struct GatedMlp {
  Tensor up, down;
  void load(Tensor a, Tensor b) { up = a, down = b; }
  Tensor forward(Tensor x) {
    auto halves = x.matmul(up).chunk(2, -1);
    return (torch::silu(halves[0]) * halves[1]).matmul(down);
  }
};

// Those that come close get a remark.
struct Stacked {
  Tensor gate, experts;
  void load(Tensor a, Tensor b) { gate = a, experts = b; }
  Tensor forward(Tensor x) { return x.mm(gate).softmax(-1).unsqueeze(1).bmm(x.matmul(experts).transpose(0, 1)); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} its keys are weights{{.*}} [near-miss]
};

Tensor stacked(Tensor x, const std::map<std::string, Tensor>& w) {
  return x.matmul(w.at("gate")).softmax(-1).unsqueeze(1).bmm(torch::stack({x.mm(w.at("a")), x.mm(w.at("b"))}, 1));
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} [near-miss]
}

struct SoftTable {
  std::unordered_map<std::string, Tensor> table;
  Tensor forward(Tensor x) { return x.matmul(table["keys"]).softmax(-1).matmul(table["values"]); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} its keys are weights{{.*}} [near-miss]
};

struct UnseenActivation {
  Tensor up, down;
  void load(Tensor a, Tensor b) { up = a, down = b; }
  Tensor forward(Tensor x) { return activate(x.matmul(up)).matmul(down); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} may be weights{{.*}} [near-miss]
};

Tensor channel_gate(Tensor x, Tensor gate, Tensor out) { return (x.matmul(gate).softmax(-1) * x).matmul(out); }
// DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} only scale{{.*}} [near-miss]

struct Pooling : Module {
  Tensor forward(Tensor graph, Tensor x) { return graph.mm(x).softmax(1).t().mm(x); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} does not sum over the axis of the softmax [near-miss]
};

struct Clusters : Module {
  Tensor centres = register_parameter("centres", torch::ones({4, 8}));
  Tensor by_softmax(Tensor x) { return x.matmul(centres.t()).softmax(1).t().matmul(x); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} does not sum over the axis of the softmax [near-miss]
  Tensor by_sum(Tensor x) {
    auto e = x.matmul(centres.t()).exp();
    return (e / e.sum(-1, true)).mT().matmul(x);
    // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} its keys are weights{{.*}} [near-miss]
  }
};

// These are attention all the same.
struct Slots : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto p = q.bmm(k.mT()).softmax(1) + 1e-8;
    // CHECK: q_bmm_quantizer(q).bmm(k_bmm_quantizer(k).mT())
    return (p / p.sum(-1, true)).bmm(v);
    // CHECK: v_bmm_quantizer(v)
  }
};

struct Gated : Module {
  torch::nn::Linear gate{8, 1};
  Tensor forward(Tensor q, Tensor k, Tensor v, Tensor mask) {
    return (q.matmul(k.mT()).softmax(-1) * gate(q).sigmoid() * mask * q.abs().sum(-1, true).gt(0)).matmul(v);
    // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT()){{.*}}v_bmm_quantizer(v)
  }
};

struct Remembered : Module {
  Tensor keys, values;
  void remember(Tensor memory) { keys = memory.relu(), values = memory.tanh(); }
  Tensor forward(Tensor x) { return x.matmul(keys.mT()).softmax(-1).matmul(values); }
  // DIAG: :[[@LINE-1]]:{{.*}} [kv-cache]
  // CHECK: q_bmm_quantizer(x).matmul(k_bmm_quantizer(keys).mT()){{.*}}v_bmm_quantizer(values)
};
