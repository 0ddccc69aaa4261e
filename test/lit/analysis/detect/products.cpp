// RUN: %rewrite %s
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

struct Statements : Module {
  Tensor forward(Tensor a, Tensor b, Tensor c) {
    auto s = torch::matmul(a, b.transpose(-2, -1));
    // CHECK: torch::matmul(q_bmm_quantizer(a), k_bmm_quantizer(b).transpose(-2, -1));
    auto p = torch::softmax(s, -1);
    return torch::matmul(p, c);
    // CHECK: torch::matmul(p, v_bmm_quantizer(c));
  }
};
// REPORT: "owner": "Statements",
// REPORT-NEXT: "function": "forward",
// REPORT-NEXT: "form": "matmul",
// REPORT-NEXT: "status": "rewritten",
// REPORT: "line": 8
// REPORT: "line": 11
// REPORT: "quantizer": "q_bmm_quantizer",
// REPORT-NEXT: "text": "a"

// The context product is written first, and the names lie.
struct OneExpression : Module {
  Tensor forward(Tensor v, Tensor q, Tensor k) {
    return at::matmul(at::softmax(at::matmul(v, q.mT()), -1), k);
    // CHECK: at::matmul(at::softmax(at::matmul(q_bmm_quantizer(v), k_bmm_quantizer(q).mT()), -1), v_bmm_quantizer(k));
  }
};

struct Methods : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) const {
    return(q * 0.5).bmm(k.transpose(1, 2)).softmax(2).bmm(v);
    // CHECK: return(q_bmm_quantizer(q * 0.5)).bmm(k_bmm_quantizer(k).transpose(1, 2)).softmax(2).bmm(v_bmm_quantizer(v));
  }
};

struct Baddbmm : Module {
  Tensor forward(Tensor q, Tensor kt, Tensor v, Tensor bias) {
    auto s = bias.baddbmm(q, kt, 1, 0.5);
    // CHECK: bias.baddbmm(q_bmm_quantizer(q), k_bmm_quantizer(kt, "...dt"), 1, 0.5);
    return ::torch::baddbmm(q, s.softmax(-1), v);
    // CHECK: ::torch::baddbmm(q, s.softmax(-1), v_bmm_quantizer(v));
  }
};

struct Matrices : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, Tensor mask) {
    return torch::addmm(mask, q, k.t()).softmax(1).mm(v);
    // CHECK: torch::addmm(mask, q_bmm_quantizer(q), k_bmm_quantizer(k).t()).softmax(1).mm(v_bmm_quantizer(v));
  }
};

struct IntoBuffers : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, Tensor s, Tensor y) {
    torch::bmm_out(s, q, k.mT());
    // CHECK: torch::bmm_out(s, q_bmm_quantizer(q), k_bmm_quantizer(k).mT());
    return torch::bmm_out(y, s.softmax(-1), v);
    // CHECK: torch::bmm_out(y, s.softmax(-1), v_bmm_quantizer(v));
  }
};

struct NestedProducts : Module {
  Tensor wq, wk, wv, wo;
  std::pair<Tensor, Tensor> forward(Tensor x) {
    auto p = x.matmul(wq).matmul(x.matmul(wk).mT()).softmax(-1);
    // CHECK: q_bmm_quantizer(x.matmul(wq)).matmul(k_bmm_quantizer(x.matmul(wk)).mT()).softmax(-1);
    return {p.matmul(x.matmul(wv)).matmul(wo), p};
    // CHECK: return {p.matmul(v_bmm_quantizer(x.matmul(wv))).matmul(wo), p};
  }
};

// A function is known by its declaration, not by its name.
namespace mine {
Tensor matmul(const Tensor& a, const Tensor& b) { return a + b; }
}
struct Namesake : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    return mine::matmul(mine::matmul(q, k), v).softmax(-1);
  }
};

// A vector is always the query.
struct VectorQuery : Module {
  Tensor forward(Tensor k, Tensor q, Tensor v) {
    if (is_training())
      return k.mv(q).softmax(0).matmul(v);
    // CHECK: k_bmm_quantizer(k).mv(q_bmm_quantizer(q, "d")).softmax(0).matmul(v_bmm_quantizer(v));
    return k.matmul(q.view({-1})).softmax(-1).matmul(v);
    // CHECK: k_bmm_quantizer(k).matmul(q_bmm_quantizer(q.view({-1}), "d")).softmax(-1).matmul(v_bmm_quantizer(v));
  }
};
