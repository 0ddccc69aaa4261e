// RUN: %rewrite %s
// The wrap goes inside a transpose only if that provably swaps the last two axes.
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

struct Negative : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.transpose(-1, -2)).softmax(-1).matmul(v); }
  // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).transpose(-1, -2){{.*}}v_bmm_quantizer(v)
};

struct Swapaxes : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.bmm(k.swapaxes(1, 2)).softmax(-1).bmm(v); }
  // CHECK: q_bmm_quantizer(q).bmm(k_bmm_quantizer(k).swapaxes(1, 2){{.*}}v_bmm_quantizer(v)
};

struct Permute : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.permute({0, 2, 1})).softmax(-1).matmul(v); }
  // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).permute({0, 2, 1}){{.*}}v_bmm_quantizer(v)
};

struct Function : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(torch::transpose(k, -2, -1)).softmax(-1).matmul(v); }
  // CHECK: q_bmm_quantizer(q).matmul(torch::transpose(k_bmm_quantizer(k), -2, -1){{.*}}v_bmm_quantizer(v)
};

struct FromRank : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.transpose(k.dim() - 2, k.dim() - 1)).softmax(-1).matmul(v); }
  // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).transpose(k.dim() - 2{{.*}}v_bmm_quantizer(v)
};

struct Contiguous : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.movedim(-1, -2).contiguous()).softmax(-1).matmul(v); }
  // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k).movedim(-1, -2).contiguous(){{.*}}v_bmm_quantizer(v)
};

struct KnownRank : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.view({2, 3, 7, 8}).transpose(3, 2)).softmax(-1).matmul(v); }
  // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k.view({2, 3, 7, 8})).transpose(3, 2){{.*}}v_bmm_quantizer(v)
};

struct UnknownRank : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.transpose(2, 3)).softmax(-1).matmul(v); }
  // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k.transpose(2, 3), "...dt"){{.*}}v_bmm_quantizer(v)
};

struct MovesHeadsToo : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.permute({0, 2, 3, 1})).softmax(-1).matmul(v); }
  // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k.permute({0, 2, 3, 1}), "...dt"){{.*}}v_bmm_quantizer(v)
};

struct InPlace : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.transpose_(-2, -1)).softmax(-1).matmul(v); }
  // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k.transpose_(-2, -1), "...dt"){{.*}}v_bmm_quantizer(v)
};

struct Scaled : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.mT() * 0.5).softmax(-1).matmul(v); }
  // DIAG: :[[@LINE-1]]:{{.*}} remark: {{.*}} [scaled-operand]
  // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k.mT() * 0.5, "...dt"){{.*}}v_bmm_quantizer(v)
};

struct Absent : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k).softmax(-1).matmul(v); }
  // CHECK: q_bmm_quantizer(q).matmul(k_bmm_quantizer(k, "...dt"){{.*}}v_bmm_quantizer(v)
};

struct Earlier : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto kt = k.permute({1, 2, 0});
    return torch::bmm(q, kt).softmax(-1).bmm(v);
    // CHECK: torch::bmm(q_bmm_quantizer(q), k_bmm_quantizer(kt, "...dt")).softmax(-1).bmm(v_bmm_quantizer(v));
  }
};

// Channels first: the weights are transposed, and v is on the left.
struct WeightsTransposed : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    auto p = torch::bmm(q.permute({0, 2, 1}), k).softmax(-1);
    // CHECK: torch::bmm(q_bmm_quantizer(q.permute({0, 2, 1})), k_bmm_quantizer(k, "...dt"))
    return torch::bmm(v, p.permute({0, 2, 1}));
    // CHECK: torch::bmm(v_bmm_quantizer(v, "...dt"), p.permute
  }
};

struct KeysOnTheLeft : Module {
  Tensor forward(Tensor a, Tensor b, Tensor c) {
    auto p = torch::matmul(a, b.mT()).softmax(-2);
    // CHECK: torch::matmul(k_bmm_quantizer(a), q_bmm_quantizer(b).mT())
    return torch::matmul(p.transpose(1, 2), c);
    // CHECK: v_bmm_quantizer(c));
  }
};

struct OneQuery : Module {
  Tensor forward(Tensor states, Tensor hidden) {
    auto s = torch::bmm(states, hidden.unsqueeze(2)).view({states.size(0), -1});
    // CHECK: torch::bmm(k_bmm_quantizer(states), q_bmm_quantizer(hidden.unsqueeze(2), "...dt"))
    return torch::bmm(s.softmax(1).unsqueeze(1), states);
    // CHECK: v_bmm_quantizer(states));
  }
};
