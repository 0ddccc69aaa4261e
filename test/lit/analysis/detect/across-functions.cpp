// RUN: %rewrite %s
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

struct ThroughReturn : Module {
  Tensor scores(const Tensor& a, const Tensor& b) const { return a.matmul(b.mT()); }
  // CHECK: return q_bmm_quantizer(a).matmul(k_bmm_quantizer(b).mT());
  void normalize(Tensor& s) const { s = s.softmax(-1); }
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto s = scores(q, k);
    normalize(s);
    return s.matmul(v);
    // CHECK: s.matmul(v_bmm_quantizer(v));
  }
};

// Only the class's user calls these, one after the other.
struct ThroughMember : Module {
  Tensor last;
  Tensor apply(Tensor v) { return last.bmm(v); }
  // CHECK: last.bmm(v_bmm_quantizer(v));
  void look(Tensor q, Tensor k) { last = q.bmm(k.mT()).softmax(-1); }
  // CHECK: q_bmm_quantizer(q).bmm(k_bmm_quantizer(k).mT())
};

struct ThroughTuples : Module {
  struct Both { Tensor other, weights; };
  std::tuple<Tensor, Tensor> weigh(Tensor q, Tensor k) {
    return {k, q.matmul(k.mT()).softmax(-1)};
    // CHECK: {k, q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT()).softmax(-1)};
  }
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto [keys, p] = weigh(q, k);
    Tensor a, b;
    std::tie(a, b) = std::make_tuple(keys, p);
    Both both{a, b};
    auto pair = std::make_pair(both.weights, both.other);
    return pair.first.matmul(v) + pair.second.matmul(v);
    // CHECK: pair.first.matmul(v_bmm_quantizer(v)) + pair.second.matmul(v);
  }
};

struct ThroughLoops : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    std::vector<Tensor> weights, heads;
    for (int64_t h = 0; h < 3; ++h)
      weights.push_back(q[h].mm(k[h].t()).softmax(-1));
    // CHECK: q_bmm_quantizer(q[h]).mm(k_bmm_quantizer(k[h]).t())
    for (const auto& p : weights)
      heads.push_back(p.mm(v));
    // CHECK: p.mm(v_bmm_quantizer(v))
    return torch::stack(heads);
  }
};

// One method multiplies everything, so the wraps go around its arguments.
struct GeneralMethod : Module {
  Tensor w;
  Tensor times(const Tensor& a, const Tensor& b) { return a.matmul(b); }
  Tensor forward(Tensor x, Tensor k, Tensor v) {
    return times(times(times(x, w), k.mT()).softmax(-1), v);
    // CHECK: times(times(q_bmm_quantizer(times(x, w)), k_bmm_quantizer(k).mT()).softmax(-1), v_bmm_quantizer(v));
  }
};

struct ScaledSoftmaxImpl : Module {
  Tensor forward(Tensor s) { return (s * 0.5).softmax(-1); }
};
TORCH_MODULE(ScaledSoftmax);
struct SoftmaxInSubmodule : Module {
  ScaledSoftmax normalize;
  Tensor forward(Tensor q, Tensor k, Tensor v) { return normalize(q.matmul(k.mT())).matmul(v); }
  // CHECK: normalize(q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT())).matmul(v_bmm_quantizer(v));
};

// A submodule gives the weights, and its parent applies them.
struct WeigherImpl : Module {
  torch::nn::Linear project{8, 8};
  Tensor forward(Tensor q, Tensor k) { return q.bmm(project(k).mT()).softmax(-1); }
  // CHECK: q_bmm_quantizer(q).bmm(k_bmm_quantizer(project(k)).mT())
};
// CHECK-NOT: v_bmm_quantizer{
TORCH_MODULE(Weigher);
struct Decoder : Module {
  Weigher weigh;
  Tensor forward(Tensor h, Tensor states) { return weigh(h, states).bmm(states); }
  // CHECK: weigh(h, states).bmm(v_bmm_quantizer(states));
};

// The child's attention is whole, and the parent uses its weights again.
struct PairImpl : Module {
  std::pair<Tensor, Tensor> forward(Tensor q, Tensor k, Tensor v) {
    auto p = q.bmm(k.mT()).softmax(-1);
    // CHECK: q_bmm_quantizer(q).bmm(k_bmm_quantizer(k).mT())
    return {p.bmm(v), p};
    // CHECK: p.bmm(v_bmm_quantizer(v))
  }
};
TORCH_MODULE(Pair);
struct Pointer : Module {
  Pair attend;
  Tensor forward(Tensor x, Tensor words) { return attend(x, x, x).second.bmm(words); }
  // CHECK: attend(x, x, x).second.bmm(v_bmm_quantizer(words));
};

// A submodule that only multiplies is a helper.
struct TimesImpl : Module {
  Tensor forward(Tensor a, Tensor b) { return a.matmul(b); }
};
TORCH_MODULE(Times);
struct ProductsInSubmodules : Module {
  Times first, second;
  Tensor forward(Tensor q, Tensor k, Tensor v) { return second(first(q, k.mT()).softmax(-1), v); }
  // CHECK: second(first(q_bmm_quantizer(q), k_bmm_quantizer(k).mT()).softmax(-1), v_bmm_quantizer(v));
};

// A parent gets no quantizers for its child's attention.
struct Parent : Module {
  std::shared_ptr<ThroughReturn> child;
  Tensor forward(Tensor x) { return child->forward(x, x, x); }
};
// CHECK: struct Parent
// CHECK-NOT: TensorQuantizer
// CHECK: struct Overridable

struct Overridable : Module {
  virtual Tensor score(Tensor q, Tensor k) { return q.matmul(k.mT()); }
  // CHECK: return q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).mT());
  Tensor forward(Tensor q, Tensor k, Tensor v) { return score(q, k).softmax(-1).matmul(v); }
  // CHECK: .matmul(v_bmm_quantizer(v));
};
struct Override : Overridable {
  Tensor score(Tensor q, Tensor k) override { return q.relu().matmul(k.mT()); }
  // CHECK: return q_bmm_quantizer(q.relu()).matmul(k_bmm_quantizer(k).mT());
};
