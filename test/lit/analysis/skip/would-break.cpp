// RUN: %rewrite %s
#include <torch/torch.h>
using torch::Tensor;
using torch::nn::Module;

using at::scaled_dot_product_attention;

struct InInitializer : Module {
  Tensor warm;
  InInitializer() : warm(forward(torch::ones({2, 2}))) {}
  Tensor forward(Tensor x) { return scaled_dot_product_attention(x, x, x); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} a member initializer runs it{{.*}} [cannot-attach]
};

struct Compared {
  // DIAG: :[[@LINE-1]]:1: warning: {{.*}} [cannot-attach]
  bool operator==(const Compared&) const = default;
  Tensor operator()(Tensor x) const { return scaled_dot_product_attention(x, x, x); }
};

struct Constant {
  // DIAG: :[[@LINE-1]]:1: warning: {{.*}} [does-not-compile]
  Tensor operator()(Tensor x) const { return scaled_dot_product_attention(x, x, x); }
};
constexpr Constant kAttend;

struct ConstexprLambda : Module {
  Tensor forward(Tensor x) {
    constexpr auto attend = [](Tensor y) { return scaled_dot_product_attention(y.relu(), y, y); };
    return attend(x);
    // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} [helper-changes-operand]
  }
};

struct AcrossDirective : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) {
    return scaled_dot_product_attention(q, k, v
    // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} its v is not written here{{.*}} [cannot-wrap]
#ifndef NO_CAST
        .to(torch::kFloat)
#endif
    );
  }
};

struct Pack : Module {
  template <typename... T> Tensor forward(T... x) { return at::scaled_dot_product_attention(x...); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} [cannot-wrap]
};

struct MatrixOrVector : Module {
  Tensor forward(Tensor a, Tensor b, Tensor v) { return a.matmul(b).softmax(0).matmul(v); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} q cannot be told from k [unknown-layout]
};

struct Tensordot : Module {
  Tensor forward(Tensor q, Tensor k, Tensor v) { return torch::tensordot(q, k, {1}, {1}).softmax(-1).mm(v); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} [unknown-layout]
};

struct WeightsTimesWeights : Module {
  Tensor forward(Tensor a, Tensor b) {
    auto s = a.bmm(b.mT());
    return s.softmax(2).bmm(s.softmax(1).mT()).bmm(a);
    // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} weights by other weights{{.*}} [unknown-step]
  }
};

struct SoftmaxInFunctional : Module {
  torch::nn::Functional weigh{[](Tensor s) { return s.softmax(-1); }};
  Tensor forward(Tensor q, Tensor k, Tensor v) { return weigh(q.bmm(k.mT())).bmm(v); }
  // DIAG: :[[@LINE-1]]:{{.*}} warning: {{.*}} [unknown-step]
};
