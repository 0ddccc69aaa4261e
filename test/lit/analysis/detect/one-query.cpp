// RUN: %rewrite %s
// With one query, a view can turn a column of scores into a row. The roles need proof then.
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

struct Unsqueezed : Module {
  Tensor forward(Tensor a, Tensor b, Tensor c) {
    auto s = torch::matmul(b, a.unsqueeze(2)).view({b.size(0), -1});
    // CHECK: matmul(k_bmm_quantizer(b), q_bmm_quantizer(a.unsqueeze(2), "...dt"))
    return s.softmax(-1).unsqueeze(1).matmul(c);
    // CHECK: v_bmm_quantizer(c)
  }
};

struct NamedLength : Module {
  Tensor forward(Tensor column, Tensor b, Tensor c) {
    auto length = b.size(1);
    return torch::matmul(b, column).reshape({-1, 1, length}).softmax(-1).matmul(c);
    // CHECK: matmul(k_bmm_quantizer(b), q_bmm_quantizer(column, "...dt")){{.*}}v_bmm_quantizer(c)
  }
};

struct NamedLengthOfUnknownRank : Module {
  Tensor forward(Tensor a, Tensor b, Tensor c) {
    return b.matmul(a.mT()).view({b.size(0), -1, b.size(1)}).softmax(-1).matmul(c);
    // CHECK: k_bmm_quantizer(b).matmul(q_bmm_quantizer(a).mT()){{.*}}v_bmm_quantizer(c)
  }
};

struct ValuesAreTheKeys : Module {
  torch::nn::Linear general{8, 8};
  Tensor forward(Tensor hidden, Tensor states) {
    auto s = general(states).bmm(hidden.permute({1, 2, 0})).flatten(1);
    // CHECK: k_bmm_quantizer(general(states)).bmm(q_bmm_quantizer(hidden.permute({1, 2, 0}), "...dt"))
    return s.softmax(1).unsqueeze(1).bmm(states);
    // CHECK: v_bmm_quantizer(states)
  }
};

struct Flat : Module {
  Tensor forward(Tensor query, Tensor states) { return states.mm(query.t()).view({1, -1}).softmax(1).mm(states); }
  // CHECK: k_bmm_quantizer(states).mm(q_bmm_quantizer(query).t()){{.*}}v_bmm_quantizer(states)
};

struct Squeezed : Module {
  Tensor forward(Tensor column, Tensor states) {
    return states.bmm(column).squeeze().softmax(-1).unsqueeze(1).bmm(states);
    // CHECK: k_bmm_quantizer(states).bmm(q_bmm_quantizer(column, "...dt")){{.*}}v_bmm_quantizer(states)
  }
};

struct Vector : Module {
  Tensor forward(Tensor query, Tensor states) { return states.matmul(query).softmax(0).matmul(states); }
  // CHECK: k_bmm_quantizer(states).matmul(q_bmm_quantizer(query, "d")){{.*}}v_bmm_quantizer(states)
};

struct VectorByItsRank : Module {
  Tensor forward(Tensor a, Tensor b, Tensor c) { return b.matmul(a).softmax(-1).unsqueeze(0).mm(c); }
  // CHECK: k_bmm_quantizer(b).matmul(q_bmm_quantizer(a, "d")){{.*}}v_bmm_quantizer(c)
};

struct Flattened : Module {
  Tensor forward(Tensor a, Tensor b, Tensor c) { return b.matmul(a.flatten()).softmax(-1).matmul(c); }
  // CHECK: k_bmm_quantizer(b).matmul(q_bmm_quantizer(a.flatten(), "d")){{.*}}v_bmm_quantizer(c)
};

struct GrowingKeys : Module {
  Tensor past;
  Tensor forward(Tensor a, Tensor b, Tensor c) {
    return a.bmm(torch::cat({past, b}, 1).mT()).view({2, 1, -1}).softmax(-1).bmm(c);
    // CHECK: q_bmm_quantizer(a).bmm(k_bmm_quantizer(torch::cat({past, b}, 1)).mT()){{.*}}v_bmm_quantizer(c)
  }
};

// Many queries, folded into the batch for the softmax and unfolded again.
struct Folded : Module {
  int64_t batch, length;
  Tensor forward(Tensor a, Tensor b, Tensor c) {
    auto s = a.bmm(b.transpose(1, 2));
    // CHECK: q_bmm_quantizer(a).bmm(k_bmm_quantizer(b).transpose(1, 2))
    auto p = s.view({-1, length}).softmax(1);
    return p.view({batch, -1, length}).bmm(c) + p.view_as(s).bmm(c);
    // CHECK: .bmm(v_bmm_quantizer(c)) + p.view_as(s).bmm(site2_v_bmm_quantizer(c))
  }
};

struct WrittenThroughView : Module {
  Tensor forward(Tensor a, Tensor b, Tensor c, Tensor s) {
    s.transpose(1, 2).copy_(b.bmm(a.mT()));
    // CHECK: k_bmm_quantizer(b).bmm(q_bmm_quantizer(a).mT())
    return s.softmax(-1).bmm(c);
    // CHECK: v_bmm_quantizer(c)
  }
};

struct Unproved : Module {
  Tensor sized(Tensor a, Tensor b, Tensor c, int n, int t) { return a.matmul(b.mT()).view({n, -1, t}).softmax(-1).bmm(c); }
  // DIAG: :[[@LINE-1]]:{{.*}} [unknown-layout]
  Tensor written(Tensor a, Tensor b, Tensor c, Tensor s) { s.view({-1, 1}).copy_(a.mm(b.t())); return s.softmax(-1).mm(c); }
  // DIAG: :[[@LINE-1]]:{{.*}} [unknown-layout]
  Tensor row(Tensor a, Tensor b, Tensor c) { return a.mm(b.t()).view({1, -1}).softmax(1).mm(c); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} q cannot be told from k [unknown-layout]
  Tensor flat(Tensor a, Tensor b, Tensor c) { return a.bmm(b).flatten(1).softmax(1).unsqueeze(1).bmm(c); }
  // DIAG: :[[@LINE-1]]:{{.*}} [unknown-layout]
  Tensor squeezed(Tensor a, Tensor b, Tensor c) { return a.mm(b).squeeze().softmax(-1).matmul(c); }
  // DIAG: :[[@LINE-1]]:{{.*}} [unknown-layout]
  Tensor like(Tensor a, Tensor b, Tensor c, Tensor mask) { return a.bmm(b).view_as(mask).softmax(-1).bmm(c); }
  // DIAG: :[[@LINE-1]]:{{.*}} [unknown-layout]
  Tensor vector(Tensor a, Tensor b, Tensor c) { return a.matmul(b).softmax(-1).unsqueeze(1).bmm(c); }
  // DIAG: :[[@LINE-1]]:{{.*}} [unknown-layout]
  Tensor either(Tensor a, Tensor b, Tensor c, bool flip) {
    auto s = a.bmm(b);
    // DIAG: :[[@LINE-1]]:{{.*}} [unknown-layout]
    if (flip) s = s.mT();
    return s.softmax(-1).bmm(c);
  }
};
