// RUN: %rewrite %s
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

using at::scaled_dot_product_attention;

Tensor rotated(Tensor q, Tensor k, Tensor v, Tensor cos) { return scaled_dot_product_attention(q, k * cos, v); }
struct Changes : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v, Tensor cos) { return rotated(q, k, v, cos); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} 'rotated' makes its k by more than {{.*}} [helper-changes-operand]
  // DIAG-NEXT: :[[@LINE-4]]:{{.*}} note: it is changed here
  // DIAG-NEXT: note: give the module its TensorQuantizer members
};
// REPORT: "status": "skipped"
// REPORT: "id": "helper-changes-operand"

Tensor residual(Tensor q, Tensor k, Tensor v) { return q + scaled_dot_product_attention(q, k, v); }
struct Leaks : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return residual(q, k, v); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} uses the argument for q in another way too [helper-changes-operand]
};

Tensor shared(Tensor q, Tensor kv) { return scaled_dot_product_attention(q, kv, kv); }
struct TwoRoles : Module {
  Tensor forward(Tensor q, Tensor kv) { return shared(q, kv); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} [helper-changes-operand]
};

struct KeepsLambda : Module {
  std::function<Tensor(Tensor, Tensor, Tensor)> attend = [](Tensor q, Tensor k, Tensor v) {
    return scaled_dot_product_attention(q, k, v);
    // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} the lambda cannot reach an object {{.*}} [no-owner]
  };
};

Tensor elsewhere(Tensor scores);
struct Undefined : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return elsewhere(q.matmul(k.mT())).matmul(v); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} 'elsewhere', whose definition is not in this run [missing-definition]
};

struct NoReset : torch::nn::Cloneable<NoReset> {
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} 'NoReset::reset' is not in this run [missing-definition]
  void reset() override;
  Tensor forward(Tensor x) { return scaled_dot_product_attention(x, x, x); }
};

struct ThroughPointer : Module {
  Tensor forward(const Tensor* q, Tensor k, Tensor v) { return q->matmul(k.mT()).softmax(-1).matmul(v); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} its q is not written here as an expression of type Tensor [cannot-wrap]
};

struct UnknownEquation : Module {
  std::string equation;
  Tensor forward(Tensor q, Tensor k, Tensor v) { return torch::einsum(equation, {q, k}).softmax(-1).matmul(v); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} [unknown-layout]
};

struct UnknownOperation : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return q.matmul(k.mT()).softmax(-1).cumsum(-1).matmul(v); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} 'cumsum', whose effect is not known [unknown-step]
};
